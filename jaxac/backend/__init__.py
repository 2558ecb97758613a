"""Code that exists for a compiler's sake. The other layers contain the algorithms alone."""

"""Optimisations for XLA's CPU compiler."""

COMPILER_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_copy_insertion_use_region_analysis": True,  # Removes two array copies from a step.
}

"""The entry point of the `jaxac` command."""

from jaxac.cli import main
from jaxac.cli.cache import enable_compilation_cache


def run() -> None:
    enable_compilation_cache()
    main(prog_name="jaxac")


if __name__ == "__main__":
    run()

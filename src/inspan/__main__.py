"""The `inspan` program."""

import gc


def run() -> None:
    # Importing makes many objects and no garbage, so the collector has nothing to find in them.
    gc.disable()
    from inspan.cli import main

    gc.freeze()
    gc.enable()
    main()


if __name__ == "__main__":
    run()

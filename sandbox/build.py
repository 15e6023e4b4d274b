"""Builds the Docker sandbox's image ahead of its first use, and prints its name."""

import argparse
import sys

from envharness import EnvHarnessError
from envharness.sandbox.daemon import docker_client
from envharness.sandbox.image import BASE_VARIABLE, ensure_image


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "base", nargs="?", help=f"an image that has python3 (default: ${BASE_VARIABLE})"
    )
    base = parser.parse_args().base
    try:
        with docker_client() as client:
            print(ensure_image(client, base))
    except EnvHarnessError as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())

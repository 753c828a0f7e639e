"""`gatecal http` for the small wheel, which has no command line."""

import argparse
import sys

from gatecal.errors import GatecalError, explained, needs_extra


def main() -> None:
    parser = argparse.ArgumentParser("python -m gatecal.http", description="Serve gates over HTTP.")
    parser.add_argument("places", metavar="PLACE", nargs="+", help="a saved or published gate, or a folder of them")
    parser.add_argument("--host", default="127.0.0.1", help="any but loopback needs GATECAL_TOKEN")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--log", metavar="PLACE", help="a folder or a bucket's URL, for decisions and feedback")
    try:
        with needs_extra("http"):
            from gatecal.http.service import serve
        serve(**vars(parser.parse_args()), say=lambda line: print(line, file=sys.stderr))
    except (GatecalError, OSError) as error:
        message, status = explained(error)
        parser.exit(status, f"Error: {message}\n")


if __name__ == "__main__":
    main()

"""The embedded server behind `tensorflow_model_server`'s flags, for tests where that binary cannot be had.

Like the real one, it opens no port until every configured model has loaded, and exits if one fails to at the start.
"""

import argparse
import sys
import time
from contextlib import suppress
from pathlib import Path

from google.protobuf.text_format import ParseError

from molbeam import console
from molbeam_serving.embedded.models import Models, read_config
from molbeam_serving.embedded.server import listening


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8500)
    parser.add_argument("--rest_api_port", type=int, default=0)
    parser.add_argument("--model_name", default="default")
    parser.add_argument("--model_base_path", type=Path)
    parser.add_argument("--model_config_file", type=Path)
    parser.add_argument("--model_config_file_poll_wait_seconds", type=int, default=0)
    for without_effect in ("--monitoring_config_file", "--enable_profiler", "--max_num_load_retries"):
        parser.add_argument(without_effect)
    flags = parser.parse_args()
    console.set_up(verbose=True)
    bases = (
        read_config(flags.model_config_file) if flags.model_config_file else {flags.model_name: flags.model_base_path}
    )
    models = Models()
    models.refresh(bases)
    while missing := models.missing(bases):
        if any(missing.values()):
            sys.exit("A model failed to load at start.")
        time.sleep(1)
        models.refresh(bases)
    with listening(models, flags.host, flags.port, flags.rest_api_port or None) as addresses:
        console.log.info("server: this is molbeam's embedded server, not TF Serving, on %s", addresses.grpc)
        while True:
            time.sleep(1)
            if flags.model_config_file_poll_wait_seconds:
                with suppress(OSError, ParseError):
                    bases = read_config(flags.model_config_file)
            models.refresh(bases)


main()

"""Generates the store's passwords at first start, and leaves them alone ever after.

With a folder, it writes files there, for Compose. Without, it creates Secrets in its pod's namespace.
"""

import os
import secrets
import sys
from pathlib import Path

import requests

from molbeam.errors import UserError
from molbeam.files import atomic
from molbeam.process import run_to_exit

ROLES = ("root", "writer", "reader")
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def write_files(folder: Path) -> None:
    """Each role's folder is a volume of its own, which is what keeps the roles apart."""
    for role in ROLES:
        password = folder / role / "password"
        if not password.exists():
            with atomic(password) as draft:
                draft.write_text(secrets.token_hex(20))
        with atomic(folder / role / "credentials") as draft:
            draft.write_text(f"[default]\naws_access_key_id = {role}\naws_secret_access_key = {password.read_text()}\n")
    print("credentials: ready")


def create_secrets() -> None:
    """Needs only the right to create Secrets: it never reads one, and a conflict means that one exists."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    namespace, token = ((SERVICE_ACCOUNT / name).read_text().strip() for name in ("namespace", "token"))
    for role in ROLES:
        name = f"store-{role}"
        keys = {"ACCESS_KEY_ID": role, "SECRET_ACCESS_KEY": secrets.token_hex(20)}
        reply = requests.post(
            f"https://{f'[{host}]' if ':' in host else host}:{port}/api/v1/namespaces/{namespace}/secrets",
            json={"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": keys},
            headers={"Authorization": f"Bearer {token}"},
            verify=str(SERVICE_ACCOUNT / "ca.crt"),
            timeout=20,
        )
        if reply.status_code not in (201, 409):
            raise UserError(f"Cannot create the Secret {name}: HTTP {reply.status_code}. Check the bootstrap Role.")
        print(f"credentials: {name} {'created' if reply.status_code == 201 else 'exists'}")


if __name__ == "__main__":
    run_to_exit(lambda: write_files(Path(sys.argv[1])) if sys.argv[1:] else create_secrets())

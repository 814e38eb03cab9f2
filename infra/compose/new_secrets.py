"""Writes .env beside this file, with a random value for each secret that compose.yaml demands."""

import base64
import re
import secrets
import sys
from pathlib import Path


def main() -> None:
    target = Path(__file__).with_name(".env")
    names = sorted(set(re.findall(r"\$\{(\w+):\?", target.with_name("compose.yaml").read_text())))
    try:
        target.touch(mode=0o600, exist_ok=False)
    except FileExistsError:
        sys.exit(f"{target} exists, and the stack's volumes may depend on it. Nothing was changed.")
    target.write_text("".join(f"{name}={_secret(name)}\n" for name in names))


def _secret(name: str) -> str:
    value = secrets.token_bytes(32)
    return base64.urlsafe_b64encode(value).decode() if name == "AIRFLOW_FERNET_KEY" else value.hex()


if __name__ == "__main__":
    main()

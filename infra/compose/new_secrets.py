"""Adds to .env, beside this file, a random value for each secret that compose.yaml demands and it lacks."""

import base64
import re
import secrets
from pathlib import Path


def main() -> None:
    target = Path(__file__).with_name(".env")
    names = sorted(set(re.findall(r"\$\{(\w+):\?", target.with_name("compose.yaml").read_text())))
    target.touch(mode=0o600)
    # The stack's volumes depend on the values that are there.
    kept = target.read_text().splitlines()
    present = {line.partition("=")[0].removeprefix("export ").strip() for line in kept}
    added = [f"{name}={_secret(name)}" for name in names if name not in present]
    if added:
        with target.open("a") as file:
            file.write("\n" * bool(kept) + "\n".join(added) + "\n")
    print(f"Added {len(added)} secrets to {target}.")


def _secret(name: str) -> str:
    value = secrets.token_bytes(32)
    return base64.urlsafe_b64encode(value).decode() if name == "AIRFLOW_FERNET_KEY" else value.hex()


if __name__ == "__main__":
    main()

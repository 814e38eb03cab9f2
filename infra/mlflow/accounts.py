"""Gives an MLflow server the users `sidespin` and `approver`. Run again, it resets their passwords.

It signs in as the administrator, with MLflow's usual MLFLOW_TRACKING_* variables.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow import MlflowException
from mlflow.server.auth.client import AuthServiceClient

PASSWORDS = {"sidespin": "MLFLOW_SIDESPIN_PASSWORD", "approver": "MLFLOW_APPROVER_PASSWORD"}
WORKSPACE = "default"


def main() -> None:
    client = AuthServiceClient(os.environ["MLFLOW_TRACKING_URI"])
    for name, variable in PASSWORDS.items():
        with _unless_it_exists():
            client.create_user(name, os.environ[variable])
        client.update_user_password(name, os.environ[variable])

    with _unless_it_exists():
        client.create_role(WORKSPACE, "approver", "May tag model versions, and may not move aliases.")
    role = next(role for role in client.list_roles(WORKSPACE) if role.name == "approver")
    with _unless_it_exists():
        # A tag belongs to a version, and an alias to the registered model.
        client.add_role_permission(role.id, "registered_model_version", "*", "EDIT")
    with _unless_it_exists():
        client.assign_role("approver", role.id)


@contextmanager
def _unless_it_exists() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


if __name__ == "__main__":
    main()

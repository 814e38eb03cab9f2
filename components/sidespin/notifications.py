"""Tells people what happened, through a Slack-compatible webhook."""

import html
import logging
import os

log = logging.getLogger(__name__)

WEBHOOK = "SIDESPIN_WEBHOOK"
"""The URL is a secret, so it is given in the environment and never in the settings."""


def notify(text: str) -> bool:
    """False if there is a webhook and it did not take the notice, which fails nothing."""
    url = os.environ.get(WEBHOOK)
    if not url:
        return True
    import requests

    message: dict[str, str | bool] = {"text": html.escape(f"sidespin: {text}", quote=False), "mrkdwn": False}
    try:
        requests.post(url, json=message, timeout=10).raise_for_status()
    except requests.RequestException as error:
        # The error's own text would show the URL.
        log.warning("The webhook in %s did not take a notice (%s).", WEBHOOK, type(error).__name__)
        return False
    return True

"""Looks after a workspace: its status, its health and its garbage."""

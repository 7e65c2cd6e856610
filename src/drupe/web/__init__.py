"""The local web app and the HTTP API."""

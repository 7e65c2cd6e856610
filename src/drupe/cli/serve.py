"""`drupe serve`"""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Option, launch

from drupe.cli import options
from drupe.cli.console import print_message

SHUTDOWN_TIMEOUT_SECONDS = 5  # for requests that are in progress


def serve(
    port: Annotated[int, Option("--port", min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[str, Option("--host", help="0.0.0.0 lets phones on your network in, with a token.")] = "127.0.0.1",
    workspace_directory: Annotated[
        Path, Option("--work", metavar="DIR", help="Where photos and corrections are kept.")
    ] = Path("~/drupe-work"),
    model_directories: Annotated[
        list[Path] | None, Option("--model", metavar="DIR", help="Offer this trained model too; may repeat.")
    ] = None,
    extra_hosts: Annotated[
        list[str] | None,
        Option("--allow-host", metavar="NAME", help="Another name that leads to this computer; may repeat."),
    ] = None,
    threads: options.Threads = None,
    open_browser: Annotated[
        bool, Option("--browser/--no-browser", help="Open the page, if started from a terminal.")
    ] = True,
) -> None:
    """Open the app in a browser, and serve the HTTP API. Nothing needs the internet."""
    import uvicorn

    from drupe.web.app import create_app
    from drupe.web.server_socket import create_access_policy, open_server_socket
    from drupe.web.workspace.database import Workspace
    from drupe.web.workspace.model_registry import ModelRegistry

    with open_server_socket(host, port) as server_socket:
        policy, local_url = create_access_policy(server_socket, host, extra_hosts or [], os.environ.get("DRUPE_TOKEN"))
        workspace = Workspace(workspace_directory.expanduser())
        models = ModelRegistry(workspace.models_directory, model_directories or [], threads)
        app = create_app(workspace, models, policy, threads)
        print_message(f"Drupe is at {local_url}")
        print_message(f"Your work is kept in {workspace.root}. The API is described at /docs. Ctrl+C stops the server.")
        if policy.network_urls:
            _print_network_urls(policy.network_urls)
        sys.stdout.flush()
        if open_browser and sys.stdout.isatty():
            launch(local_url)
        config = uvicorn.Config(
            app,
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        uvicorn.Server(config).run([server_socket])


def _print_network_urls(urls: tuple[str, ...]) -> None:
    """Print the URLs for other devices, and a QR code of the first."""
    import segno

    print_message("\nOn a phone on this network, scan the code or open a link. Whoever has it can change your work.")
    print_message("\n".join(urls))
    segno.make_qr(urls[0]).terminal(compact=sys.stdout.encoding.lower() == "utf-8", border=2)

"""`drupe networks`"""

from typing import Annotated

from typer import Argument, Exit, Option

from drupe.cli import options
from drupe.cli.console import print_json, print_message, print_table, print_warning, show_progress
from drupe.errors import DrupeError, UsageError

_HEADER_BY_KEY = {
    "name": "Network",
    "parameters": "Parameters",
    "size_mib": "MiB",
    "gflops": "GFLOPs",
    "ms": "ms",
    "source": "Source",
}


def networks(
    names: Annotated[list[str] | None, Argument(help="Only these, which may include timm:NAME.")] = None,
    image_size: Annotated[
        int, Option("--side", min=64, max=4096, help="The square image that FLOPs and time refer to.")
    ] = 640,
    measure_latency: Annotated[bool, Option("--time", help="Export each network and time it on this CPU.")] = False,
    as_json: options.Json = False,
) -> None:
    """List the networks that can be trained, with their size and cost."""
    from drupe.export.profiling import profile_network
    from drupe.networks.plugins import convert_errors
    from drupe.networks.registry import list_network_names

    names, rows = names or list_network_names(), []
    with show_progress("Measuring") as update_progress:
        for number, name in enumerate(names, 1):
            try:
                with convert_errors(f"{name} cannot be listed"):
                    rows.append(profile_network(name, image_size, measure_latency=measure_latency).to_dict())
            except UsageError:
                raise
            except DrupeError as error:  # a broken plug-in must not hide the other networks
                print_warning(str(error))
            update_progress(number / len(names))
    if as_json:
        print_json({"side": image_size, "networks": rows})
    elif rows:
        keys = [key for key in _HEADER_BY_KEY if key in rows[0]]
        print_table([_HEADER_BY_KEY[key] for key in keys], [[row[key] for key in keys] for row in rows])
        print_message(f"\nOne class, fp32, a {image_size}×{image_size} image.")
    if len(rows) < len(names):
        raise Exit(1)

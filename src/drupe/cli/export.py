"""`drupe export`"""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from drupe.cli import options
from drupe.cli.console import print_json, print_message
from drupe.errors import UsageError


def export(
    output_path: Annotated[Path, Option("--out", metavar="FILE", help="The ONNX file to write.")],
    fruit: options.Fruit = None,
    model: options.Model = None,
    precision: Literal["fp32", "fp16", "int8"] = "fp32",
    size: Annotated[str | None, Option(metavar="WxH", help="A fixed input size, such as 640x480.")] = None,
    nms: Annotated[bool, Option("--nms", help="Include the threshold and NMS in the graph.")] = False,
    images_path: Annotated[
        Path | None, Option("--photos", help="Photos for the parity check and for int8 calibration.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Write a model as one ONNX file for TensorRT, OpenVINO or a phone."""
    from drupe.api.export import export_model

    result = export_model(
        options.select_model(fruit, model),
        output_path,
        precision=precision,
        size=_parse_size(size) if size else None,
        nms=nms,
        photos=images_path,
    )
    if as_json:
        print_json(result.to_dict())
        return
    parity = result.parity
    print_message(f"Wrote {result.path} ({precision}, {result.size_bytes / 2**20:.1f} MiB).")
    print_message(
        f"On {'your photos' if images_path else 'synthetic canopies'} it finds {parity.agreement:.1%} of the model's "
        f"{parity.reference_count} boxes; on average, corners differ by {parity.corner_error_px:.3f} px "
        f"and confidences by {parity.confidence_error:.4f}."
    )


def _parse_size(text: str) -> tuple[int, int]:
    """Parse "WxH", or one number for a square."""
    match = re.fullmatch(r"(\d{1,9})(?:[xX×](\d{1,9}))?", text)
    if not match:
        raise UsageError(f"--size must look like 640x480, got {text!r}")
    return int(match[1]), int(match[2] or match[1])

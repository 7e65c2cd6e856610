"""Count fruit with an exported model, without Drupe. Needs numpy, onnxruntime and opencv-python-headless.

    python run_exported.py litchi.onnx image.jpg [SCALE]

SCALE should bring the fruit to about the model's `fruit_px`.
"""

import json
import os
import sys

import cv2
import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
metadata = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
image = cv2.cvtColor(cv2.imread(sys.argv[2]), cv2.COLOR_BGR2RGB)

# Resize, then pad at the right and bottom to the input size.
scale = float(sys.argv[3]) if len(sys.argv) > 3 else 1.0
input_height, input_width = session.get_inputs()[0].shape[2:]
has_fixed_size = isinstance(input_height, int)
if has_fixed_size:
    scale = min(scale, input_height / image.shape[0], input_width / image.shape[1])
image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
if not has_fixed_size:
    input_height, input_width = (length + -length % metadata["stride"] for length in image.shape[:2])
batch = np.zeros((1, 3, input_height, input_width), np.float32)
batch[0, :, : image.shape[0], : image.shape[1]] = image.transpose(2, 0, 1)

if metadata.get("nms"):  # exported with --nms: the outputs are final
    boxes, confidence, class_id = session.run(None, {"image": batch})
else:  # apply the threshold and class-agnostic NMS to the candidates
    (xyxy,), (confidence,) = session.run(None, {"image": batch})
    xywh = np.vstack([xyxy[:2], xyxy[2:] - xyxy[:2]]).T
    boxes = xyxy.T[list(cv2.dnn.NMSBoxes(xywh, confidence.max(0), metadata["threshold"], metadata["nms_iou"]))]
print(json.dumps({"count": len(boxes), "xyxy": (boxes / scale).round(1).tolist()}))

// Recognize tap, pan and zoom gestures in mouse, pen and touch input.

const TAP_TOLERANCE_PX = { mouse: 4, default: 10 }; // a pointer that moves further starts a pan
const WHEEL_LINE_HEIGHT_PX = 30;
const WHEEL_PX_PER_LOG_ZOOM = { pinch: 100, scroll: 400 };

/**
 * Listen for gestures on `element`. Points and offsets are [x, y], in CSS pixels relative to it.
 * @param {HTMLElement} element
 * @param {object} handlers
 * @param {(point: number[], event: PointerEvent) => void} handlers.onTap
 * @param {(offset: number[]) => void} handlers.onPan
 * @param {(factor: number, anchor: number[]) => void} handlers.onZoom
 */
export function addGestureListeners(element, { onTap, onPan, onZoom }) {
  const positionByPointerId = new Map();
  let isTap = false;

  function getPosition(event) {
    const { left, top } = element.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  /** Measures the first two pointers. With only one, the distance is 0. */
  function measurePointers() {
    const [a, b = a] = positionByPointerId.values();
    return { midpoint: [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2], distance: Math.hypot(a[0] - b[0], a[1] - b[1]) };
  }

  element.onpointerdown = (event) => {
    if (event.button) return;
    element.setPointerCapture(event.pointerId);
    positionByPointerId.set(event.pointerId, getPosition(event));
    isTap = positionByPointerId.size === 1;
  };
  element.onpointermove = (event) => {
    if (!positionByPointerId.has(event.pointerId)) return;
    const before = measurePointers();
    const [x, y] = getPosition(event);
    const tolerance = TAP_TOLERANCE_PX[event.pointerType] ?? TAP_TOLERANCE_PX.default;
    if (isTap && Math.hypot(x - before.midpoint[0], y - before.midpoint[1]) <= tolerance) return;
    isTap = false;
    positionByPointerId.set(event.pointerId, [x, y]);
    const after = measurePointers();
    onPan(after.midpoint.map((value, axis) => value - before.midpoint[axis]));
    if (before.distance && after.distance) onZoom(after.distance / before.distance, after.midpoint);
  };
  element.onpointerup = (event) => {
    if (positionByPointerId.delete(event.pointerId) && isTap) onTap(getPosition(event), event);
  };
  element.onpointercancel = (event) => positionByPointerId.delete(event.pointerId);
  element.onwheel = (event) => {
    event.preventDefault();
    const deltaPx = event.deltaY * (event.deltaMode ? WHEEL_LINE_HEIGHT_PX : 1);
    const inputType = event.ctrlKey ? "pinch" : "scroll"; // browsers report a touchpad pinch as Ctrl+wheel
    onZoom(Math.exp(-deltaPx / WHEEL_PX_PER_LOG_ZOOM[inputType]), getPosition(event));
  };
}

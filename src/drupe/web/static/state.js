// The client's copy of the workspace state, synchronized by polling.

import { getJson, sleep } from "./api.js";

/** The latest response of GET /work, with `setup` (GET /work/setup) and `requestError` (a message, or null). */
export const state = { version: "" };

const POLL_INTERVAL_MS = { counting: 400, idle: 2000 };
const MIN_IDLE_TO_REQUEST_RATIO = 5; // slows the polling of a busy server or a large workspace

const events = new EventTarget();
let refreshQueue = Promise.resolve();

/** Call `listener` after each `notifyListeners`. */
export const subscribe = (listener) => events.addEventListener("update", listener);

/** Signal that the workspace, upload or annotation state has changed. */
export const notifyListeners = () => events.dispatchEvent(new Event("update"));

/** Fetch the state and notify the listeners. Calls run in sequence. A failure is stored in `state.requestError`. */
export function refreshState() {
  refreshQueue = refreshQueue.then(async () => {
    try {
      state.setup ??= await getJson("/work/setup");
      const changes = await getJson(`/work?known=${state.version}`);
      if (changes.workspace_id !== state.setup.workspace_id) return location.reload();
      Object.assign(state, changes, { requestError: null });
    } catch (error) {
      state.requestError = error.message;
    }
    notifyListeners();
  });
  return refreshQueue;
}

/** Return the name of the selected model, or undefined if none is selected or it no longer exists. */
export const getSelectedModel = () =>
  [...state.models.bundled, ...state.models.own].find((name) => name === state.settings.model);

/** Refresh the state indefinitely: faster while files are being counted, and not while the tab is hidden. */
export async function pollState() {
  for (;;) {
    const startTime = performance.now();
    if (!document.hidden || !state.files) await refreshState();
    const isCounting = state.files?.some((file) => file.is_waiting) && getSelectedModel();
    const intervalMs = POLL_INTERVAL_MS[isCounting || state.training?.phase === "running" ? "counting" : "idle"];
    await sleep(Math.max(intervalMs, MIN_IDLE_TO_REQUEST_RATIO * (performance.now() - startTime)));
  }
}

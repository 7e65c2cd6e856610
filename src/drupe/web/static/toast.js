// A temporary message at the bottom of the page.

const TOAST_DURATION_MS = 7000;

let toastTimer;

/** Show `text`, in place of any earlier message. */
export function showToast(text) {
  const element = document.querySelector("#toast");
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.textContent = ""), TOAST_DURATION_MS);
}

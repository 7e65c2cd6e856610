// The entry point: the header, and routing from the URL fragment (#step/parameter) to a step.

import { catchErrors, createIconButton } from "./controls.js";
import { h, setChildren, setText } from "./dom.js";
import { language, t, toggleLanguage } from "./i18n.js";
import { createIcon } from "./icons.js";
import { commitDrafts, countUnsavedEdits, outboxError, restoreOutbox } from "./outbox.js";
import { showPhoneDialog } from "./phone-dialog.js";
import { pollState, refreshState, state, subscribe } from "./state.js";
import { createCheckStep } from "./steps/check.js";
import { createFieldStep } from "./steps/field.js";
import { createImproveStep } from "./steps/improve.js";
import { createPhotosStep } from "./steps/photos.js";
import { createReportStep } from "./steps/report.js";
import { createTreesStep } from "./steps/trees.js";
import { restoreUploads, uploadDroppedFiles, uploadState } from "./uploads.js";

/**
 * @typedef {object} Step
 * @property {HTMLElement} element
 * @property {(parameter?: string) => void} render Called after every state or route change.
 * @property {() => void} [dispose] Called when the step is replaced.
 */

const getRoutes = () => ({
  photos: { label: t("Photos"), icon: "photos", createStep: createPhotosStep },
  field: { label: t("Field"), icon: "camera", createStep: createFieldStep },
  check: { label: t("Check"), icon: "inspect", createStep: createCheckStep },
  trees: { label: t("Trees"), icon: "tree", createStep: createTreesStep },
  report: { label: t("Yield"), icon: "chart", createStep: createReportStep },
  improve: { label: t("Improve"), icon: "sprout", createStep: createImproveStep },
});

const header = document.querySelector("header");
const main = document.querySelector("main");
const errorBanner = document.querySelector("#error-banner");
let currentStep;

function renderHeader() {
  document.documentElement.lang = language;
  const links = Object.entries(getRoutes()).map(([name, { label, icon }]) =>
    h("a", { href: `#${name}` }, createIcon(icon), label),
  );
  const [otherLanguage, otherLanguageName] = language === "en" ? ["zh-Hans", "中文"] : ["en", "English"];
  setChildren(
    header,
    h(".brand", {}, h("img", { src: "/static/icon.svg", alt: "" }), "Drupe"),
    h("nav", { "aria-label": t("Steps") }, links),
    h(
      ".header-tools",
      {},
      createIconButton("phone", t("Open on a phone"), showPhoneDialog),
      h("button.language-toggle", { type: "button", lang: otherLanguage, onclick: changeLanguage }, otherLanguageName),
    ),
  );
}

async function changeLanguage() {
  toggleLanguage();
  renderHeader();
  header.querySelector(".language-toggle").focus();
  await refreshState();
}

function mountStep(name) {
  const route = getRoutes()[name];
  const isNavigation = currentStep && currentStep.name !== name;
  commitDrafts();
  currentStep?.dispose?.();
  currentStep = { name, language, ...route.createStep() };
  main.dataset.step = name;
  setChildren(main, currentStep.element);
  document.title = `${route.label} · Drupe`;
  for (const link of header.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "step" : null;
  if (isNavigation) main.focus({ preventScroll: true });
}

function getBannerText() {
  const connectionError = state.requestError ?? outboxError ?? uploadState.connectionError;
  const unsavedCount = countUnsavedEdits() + uploadState.queue.length;
  if (connectionError && unsavedCount) {
    return `${connectionError} ${t("Changes kept on this device, to be sent: {0}", unsavedCount)}`;
  }
  return connectionError ?? (state.fault ? t("Counting has paused: {0}", state.fault) : "");
}

function renderPage() {
  setText(errorBanner, getBannerText());
  errorBanner.hidden = !errorBanner.textContent;
  if (!state.files) return;
  if (!currentStep) {
    restoreOutbox();
    restoreUploads();
  }
  const [requestedName, parameter] = location.hash.slice(1).split("/");
  const name = Object.hasOwn(getRoutes(), requestedName) ? requestedName : "photos";
  const isNavigation = currentStep?.name !== name;
  if (isNavigation || currentStep.language !== language) mountStep(name);
  currentStep.render(parameter);
  if (isNavigation) scrollTo(0, history.state?.scrollY ?? 0);
}

/** Store the scroll position in the current history entry, for Back and reload. */
const saveScrollPosition = () => currentStep && history.replaceState({ scrollY }, "");

function handleDragOver(event) {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("drag-over");
}

function handleDrop(event) {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.remove("drag-over");
  location.hash = "photos";
  return uploadDroppedFiles(event.dataTransfer);
}

history.scrollRestoration = "manual";
addEventListener("scrollend", saveScrollPosition);
addEventListener("click", saveScrollPosition, { capture: true });
addEventListener("visibilitychange", commitDrafts);
// A dragged thumbnail would be dropped as a new file.
addEventListener("dragstart", (event) => event.preventDefault());
addEventListener("dragover", handleDragOver);
addEventListener("dragleave", () => document.body.classList.remove("drag-over"));
addEventListener("drop", catchErrors(handleDrop));
addEventListener("hashchange", renderPage);
subscribe(renderPage);
renderHeader();
pollState();

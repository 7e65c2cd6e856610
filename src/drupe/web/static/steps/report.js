// The Yield step: the HTML report of `drupe estimate`, in an iframe.

import { createNetworkError, getSurveyUrl, sendRequest } from "../api.js";
import { createButton, createDownloadButton, createNotice, createStepLink } from "../controls.js";
import { h, setChildren, skipIfUnchanged } from "../dom.js";
import { language, t } from "../i18n.js";
import { countUnsavedEdits, discardEdit, listRejectedEdits } from "../outbox.js";
import { notifyListeners, state } from "../state.js";

const RETRY_DELAY_MS = 2000;

/**
 * Create the Yield step. The report is reloaded whenever the workspace's version changes.
 * @returns {import("../main.js").Step}
 */
export function createReportStep() {
  const content = h("div");
  const rejectionNotice = h(".notice.warning", { role: "alert" });
  const reportPath = `/work/report?language=${language}`;
  let latestRequestId = 0;
  let retryTimer;

  async function loadReport() {
    const requestId = ++latestRequestId;
    clearTimeout(retryTimer);

    function showError(error) {
      if (requestId !== latestRequestId) return;
      if (error.isRetryable) retryTimer = setTimeout(loadReport, RETRY_DELAY_MS);
      const message = error.isRetryable ? error.message : t("The yield cannot be worked out: {0}.", error.message);
      setChildren(content, createNotice(message, !error.isRetryable && createStepLink("trees", t("Go to the trees"))));
    }

    if (countUnsavedEdits()) return setChildren(content, createNotice(t("Saving…")));
    try {
      await sendRequest("GET", "/work/readiness");
      if (requestId === latestRequestId) setChildren(content, createReportView(reportPath, showError));
    } catch (error) {
      showError(error);
    }
  }

  function discardRejectedEdits() {
    listRejectedEdits().forEach(discardEdit);
    notifyListeners();
  }

  const renderReport = skipIfUnchanged(loadReport);
  const renderRejections = skipIfUnchanged((messages) => {
    const items = messages.map((message) => h("li", {}, t("Not saved: {0}", message)));
    rejectionNotice.hidden = !messages.length;
    const actions = h(".actions", {}, createButton(t("Dismiss"), discardRejectedEdits));
    setChildren(rejectionNotice, h("ul", {}, items), actions);
  });
  return {
    element: h("div", {}, rejectionNotice, content),
    render() {
      renderReport(state.version, countUnsavedEdits() > 0);
      renderRejections(listRejectedEdits().map(({ error }) => error));
    },
    dispose() {
      latestRequestId++;
      clearTimeout(retryTimer);
    },
  };
}

function createReportView(path, onError) {
  const sandbox = "allow-same-origin allow-modals";
  const iframe = h("iframe", { src: getSurveyUrl(path), title: t("Yield report"), sandbox });
  const loadingNotice = h(".notice", { role: "status" }, h("p", {}, t("Working out the yield…")), h("progress"));
  const printCopy = h(".print-only");
  iframe.onload = () => {
    const report = iframe.contentDocument;
    if (!report?.querySelector("h1")) return onError(createNetworkError());
    loadingNotice.remove();
    const reportRoot = report.documentElement;
    new ResizeObserver(() => (iframe.style.height = `${reportRoot.offsetHeight}px`)).observe(reportRoot);
    copyDocument(report, printCopy);
  };
  const actions = h(
    ".actions.end",
    {},
    createButton(t("Print"), () => iframe.contentWindow.print(), { icon: "print" }),
    createDownloadButton(t("Tables"), "/work/tables.zip", "drupe-tables.zip"),
    createDownloadButton(t("Report"), path, "drupe-report.html", "primary"),
  );
  return [actions, h("section.card.report-container", {}, loadingNotice, iframe), printCopy];
}

/** A browser does not paginate an iframe, so its own Print command gets a copy of the report, in a shadow tree. */
function copyDocument(source, host) {
  const rules = [...source.styleSheets].flatMap((sheet) => [...sheet.cssRules].map(({ cssText }) => cssText));
  const styleSheet = new CSSStyleSheet();
  styleSheet.replaceSync(rules.join("\n").replaceAll(":root", ":host"));
  const shadowRoot = host.attachShadow({ mode: "open" });
  shadowRoot.adoptedStyleSheets = [styleSheet];
  shadowRoot.replaceChildren(document.importNode(source.body, true));
}

// The dialog that opens the app on a phone.

import { getJson } from "./api.js";
import { showDialog } from "./controls.js";
import { h } from "./dom.js";
import { t } from "./i18n.js";

/** Show a QR code for each network address, or how to allow network access if the server listens only on loopback. */
export async function showPhoneDialog() {
  const { links } = await getJson("/work/setup");
  await showDialog(t("Open on a phone"), links.length ? createQrCodes(links) : createLoopbackHelp());
}

function createQrCodes(links) {
  const text = t("Scan the code with a phone on the same network. Whoever has it can see and change your work.");
  const figures = links.map(({ url, code }) =>
    h("figure.qr-code", {}, h("img", { src: code, alt: t("QR code") }), h("code", {}, url)),
  );
  return h("div", {}, h("p", {}, text), figures);
}

function createLoopbackHelp() {
  const text = t("Drupe answers only this computer at present. To let in phones on your network, start it like this:");
  return h("div", {}, h("p", {}, text), h("pre", {}, "drupe serve --host 0.0.0.0"));
}

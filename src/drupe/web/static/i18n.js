// Translation. Messages are English templates with positional placeholders such as {0}.

const chineseCatalog = await (await fetch("/static/zh-Hans.json")).json();

/** @type {"en" | "zh-Hans"} The stored choice, or else the browser's language. */
export let language = localStorage.language ?? (navigator.language.startsWith("zh") ? "zh-Hans" : "en");

/** Switch between English and Chinese, and store the choice. */
export function toggleLanguage() {
  localStorage.language = language = language === "en" ? "zh-Hans" : "en";
}

/**
 * Translate a message into the current language.
 * @param {string} template A string literal, which is also the key in zh-Hans.json.
 * @param {...(string | number)} values The values of the placeholders.
 * @returns {string}
 */
export function t(template, ...values) {
  const translation = language === "en" ? template : (chineseCatalog[template] ?? template);
  return translation.replace(/\{(\d)\}/g, (_, index) => formatValue(values[index]));
}

/** Format a number with thousands separators. Other values are returned unchanged. */
export function formatValue(value) {
  return typeof value === "number" ? value.toLocaleString("en") : value;
}

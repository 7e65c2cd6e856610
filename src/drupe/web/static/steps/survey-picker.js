// The bar that names the current survey, and switches to or adds another.

import { surveyId } from "../api.js";
import { createButton } from "../controls.js";
import { h, setChildren, skipIfUnchanged } from "../dom.js";
import { createAutosaveField, createLabeledField } from "../fields.js";
import { t } from "../i18n.js";
import { countUnsavedEdits, submitEdit } from "../outbox.js";
import { state } from "../state.js";
import { uploadState } from "../uploads.js";

const openSurvey = (id) => location.assign(`/?survey=${id}#photos`);

/**
 * Create the bar.
 * @returns {{element: HTMLElement, render: () => void}}
 */
export function createSurveyPicker() {
  const select = h("select", { onchange: () => openSurvey(select.value) });
  const selectField = createLabeledField(t("Survey"), select);
  const farmField = createAutosaveField(t("Farm's name"), "farm-name");
  const dateField = createAutosaveField(t("Date of the photos"), "date", {}, { type: "date" });

  async function addSurvey() {
    if (await submitEdit("POST", "/work/surveys")) openSurvey(state.surveys.at(-1).id);
  }

  const addButton = createButton(t("New survey"), addSurvey, { icon: "plus" });
  const renderOptions = skipIfUnchanged((surveys) => {
    const createOption = ({ id, farm_name: farmName, date }) =>
      h("option", { value: id, selected: id === surveyId }, [id, farmName, date].filter(Boolean).join(" · "));
    setChildren(select, surveys.map(createOption));
    selectField.hidden = surveys.length < 2;
  });

  function render() {
    renderOptions(state.surveys);
    farmField.render(state.settings.farm_name);
    dateField.render(state.settings.date);
    // Another survey's page does not send this one's edits.
    select.disabled = countUnsavedEdits() + uploadState.queue.length > 0;
    addButton.disabled = uploadState.queue.length > 0;
  }
  return {
    element: h("section.card.survey-bar", {}, selectField, farmField.element, dateField.element, addButton),
    render,
  };
}

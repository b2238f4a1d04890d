// The Skill editor: its tabs, its preview, its parameters, and the errors of a failed save.

import * as drafts from "./drafts.js";
import { send, showProblem } from "./forms.js";
import { replaceElement } from "./page.js";
import { ask } from "./server.js";

const byId = (id) => document.getElementById(id);
const form = byId("skill");
const tabs = [...form.querySelectorAll("[role=tab]")];
const text = form.querySelector("[name=instructions]");
const named = (name) => [...form.elements].filter((control) => control.name === name);

function select(wanted) {
  for (const tab of tabs) {
    tab.ariaSelected = tab === wanted;
    tab.tabIndex = tab === wanted ? 0 : -1;
    byId(tab.getAttribute("aria-controls")).hidden = tab !== wanted;
  }
}

tabs.forEach((tab, at) => {
  tab.addEventListener("click", () => select(tab));
  tab.addEventListener("keydown", (event) => {
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: -1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    select(tabs.at(to % tabs.length));
    tabs.at(to % tabs.length).focus();
  });
});

function setEditing(isEditing) {
  byId("edit").ariaPressed = isEditing;
  byId("edit").textContent = isEditing ? "Preview" : "✎ Edit";
  [text.hidden, byId("preview").hidden] = [!isEditing, isEditing];
}

async function preview() {
  const body = new URLSearchParams({ instructions: text.value });
  try {
    replaceElement("preview", await ask(byId("edit").dataset.source, { method: "POST", body }));
    setEditing(false);
  } catch (error) {
    showProblem(form, error.message);
  }
}

byId("edit")?.addEventListener("click", () => {
  if (!text.hidden) return preview();
  setEditing(true);
  text.focus();
});

const blankParameter = () => byId("blank-parameter").content.cloneNode(true);

byId("add-parameter").addEventListener("click", () => {
  byId("parameters").append(blankParameter());
  named("parameter.name").at(-1).focus();
  drafts.keep(form);
});

form.addEventListener("click", ({ target }) => {
  if (target.matches("[data-removes]")) {
    target.closest("fieldset").remove();
    byId("add-parameter").focus();
    drafts.keep(form);
  } else if (target.matches("[data-overwrites]")) {
    named("revision")[0].value = byId("conflict").dataset.revision;
    drafts.keep(form);
    send(form);
  }
});

form.addEventListener("input", ({ target }) => target.removeAttribute("aria-invalid"));

form.addEventListener("refused", (event) => {
  const { status, html, field } = event.detail;
  form.querySelector(".problem").hidden = byId("conflict").hidden = true;
  for (const control of form.elements) control.removeAttribute("aria-invalid");
  if (status === 409 && html) {
    event.preventDefault();
    replaceElement("conflict", html);
    byId("conflict").scrollIntoView({ block: "nearest" });
  } else if (field) {
    reveal(named(field.name)[field.row]);
  }
});

function reveal(control) {
  select(byId(control.closest("[role=tabpanel]").getAttribute("aria-labelledby")));
  if (control === text) setEditing(true);
  control.ariaInvalid = "true";
  control.focus();
}

if (byId("edit")) {
  const stored = text.value;
  drafts.restore(form, (names) => {
    const rows = names.filter((name) => name === "parameter.name");
    byId("parameters").replaceChildren(...rows.map(blankParameter));
  });
  if (text.value !== stored || !stored) setEditing(true);
}

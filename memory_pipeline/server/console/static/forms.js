// Submits forms with fetch, so that the input stays on the page if the server rejects it.

import * as drafts from "./drafts.js";
import { setMessage, replaceElement, toast } from "./page.js";
import { RequestError, ask, posting } from "./server.js";

const TYPING_MS = 150;

export async function send(form) {
  const { confirm: question } = form.dataset;
  if (form.ariaBusy || (question && !confirm(question))) return;
  form.ariaBusy = "true";
  try {
    const answer = JSON.parse(await ask(form.getAttribute("action"), posting(form)));
    if ("signsOut" in form.dataset) sessionStorage.clear();
    drafts.drop();
    sessionStorage.setItem("notice", answer.notice);
    location.assign(answer.location);
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    const refused = new CustomEvent("refused", { detail: error, cancelable: true });
    if (form.dispatchEvent(refused)) showProblem(form, error.message);
  } finally {
    form.ariaBusy = null;
  }
}

export function showProblem(form, message) {
  const problem = (form.closest("dialog") ?? form).querySelector(".problem");
  if (!problem) return toast(message, 15);
  setMessage(problem, message);
  problem.hidden = false;
  problem.scrollIntoView({ block: "nearest" });
}

/** Refresh the element that `data-updates` names as the user types. Returns the refresh function. */
export function updateAsTyped(form) {
  const { updates, source } = form.dataset;
  let timer, latest;

  async function update() {
    latest?.abort();
    const { signal } = (latest = new AbortController());
    const filled = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    const address = source ?? `${form.action}${filled.size ? "?" : ""}${filled}`;
    try {
      replaceElement(updates, await ask(address, { ...(source && posting(form)), signal }));
      if (!source) history.replaceState(null, "", address);
      toast("");
    } catch (error) {
      if (!signal.aborted) toast(error.message, 15);
    }
  }

  form.addEventListener("input", ({ target }) => {
    if ("quiet" in target.dataset) return;
    clearTimeout(timer);
    timer = setTimeout(update, TYPING_MS);
  });
  return update;
}

// Keeps the unsaved input of a form with `data-draft` in the tab's session storage.

const key = `draft ${location.pathname}${location.search.replace(/[?&]after=\d+/, "")}`;
const untouched = new WeakMap();

const controls = (form) => [...form.elements].filter((c) => c.name && !("fresh" in c.dataset));
const property = (control) => (control.type === "checkbox" ? "checked" : "value");
const valuesOf = (form) => JSON.stringify(controls(form).map((c) => [c.name, c[property(c)]]));

export function keep(form) {
  const values = valuesOf(form);
  if (!form.toggleAttribute("data-changed", values !== untouched.get(form))) return drop();
  try {
    sessionStorage.setItem(key, values);
  } catch {
    drop(); // The draft is too large to store, and an older one must not be restored instead.
  }
}

export const drop = () => sessionStorage.removeItem(key);

/** Restore a form's draft, if any. `prepare` gets its field names, to create missing controls. */
export function restore(form, prepare = () => {}) {
  untouched.set(form, valuesOf(form));
  form.addEventListener("input", () => keep(form));
  form.addEventListener("reset", (event) => {
    event.preventDefault();
    drop();
    location.reload();
  });
  const draft = JSON.parse(sessionStorage.getItem(key));
  if (!draft) return false;
  prepare(draft.map(([name]) => name));
  const waiting = Map.groupBy(draft, ([name]) => name);
  for (const control of controls(form)) {
    const [, value] = waiting.get(control.name)?.shift() ?? [];
    if (value !== undefined) control[property(control)] = value;
  }
  form.hidden = false;
  keep(form);
  return true;
}

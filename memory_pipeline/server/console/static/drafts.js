// What is typed into a form with `data-draft` lasts as long as the tab, until it is saved.

const key = `draft ${location.pathname}${location.search.replace(/[?&]after=\d+/, "")}`;
const untouched = new WeakMap();

const controls = (form) => [...form.elements].filter((one) => one.name && !("fresh" in one.dataset));
const property = (control) => (control.type === "checkbox" ? "checked" : "value");
const valuesOf = (form) => JSON.stringify(controls(form).map((one) => [one.name, one[property(one)]]));

export function keep(form) {
  const values = valuesOf(form);
  if (!form.toggleAttribute("data-changed", values !== untouched.get(form))) return drop();
  try {
    sessionStorage.setItem(key, values);
  } catch {
    drop(); // It is too large to store, and an older draft must not come back in its place.
  }
}

export const drop = () => sessionStorage.removeItem(key);

/** `prepare` is given the draft's names, and makes a control for each. */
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

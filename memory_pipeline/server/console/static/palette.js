// The command palette.

import { replaceElement, toast } from "./page.js";
import { ask } from "./server.js";

const dialog = document.getElementById("palette");
const input = dialog.querySelector("input");

const options = () => [...dialog.querySelectorAll("[role=option]")];
const offered = () => options().filter((option) => !option.hidden);
const chosen = () => offered().find((option) => option.ariaSelected === "true");

function choose(wanted) {
  options().forEach((option, n) => {
    option.id = `command-${n}`;
    option.ariaSelected = option === wanted;
  });
  input.setAttribute("aria-activedescendant", wanted?.id ?? "");
  wanted?.scrollIntoView({ block: "nearest" });
}

function filter() {
  const words = input.value.toLowerCase().split(/\s+/);
  for (const option of options()) {
    option.hidden = !words.every((word) => option.textContent.toLowerCase().includes(word));
  }
  document.getElementById("no-command").hidden = offered().length > 0;
  choose(offered()[0]);
}

let loading;

function open() {
  input.value = "";
  dialog.showModal();
  loading = ask(dialog.dataset.source).then(
    (html) => (replaceElement("commands", html), filter()),
    (error) => (dialog.close(), toast(error.message, 15)),
  );
}

input.addEventListener("input", filter);
input.addEventListener("keydown", async (event) => {
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (move) {
    event.preventDefault();
    choose(offered().at((offered().indexOf(chosen()) + move) % offered().length));
  } else if (event.key === "Enter") {
    await loading;
    chosen()?.click();
  }
});
dialog.addEventListener("click", ({ target }) => {
  if (target === dialog || target.closest("a")) dialog.close();
});
document.getElementById("open-palette").addEventListener("click", open);
addEventListener("keydown", (event) => {
  if (event.key === "k" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    if (dialog.open) dialog.close();
    else open();
  }
});

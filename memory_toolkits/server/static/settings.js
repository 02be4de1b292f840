// The settings dialog. Keys go to the server and are kept nowhere in the browser.

import { call, openUser, userId } from "./api.js";
import { byId } from "./dom.js";

const ROLES = ["llm", "extractor"];
const OLD_NAME = `speaker:${userId}`; // Where a browser may still hold the name.
const RELOAD_MILLISECONDS = 1500;
const fields = byId("settings-form").elements;

let reloading = null;

function keyHint(settings, role) {
  if (settings.lost_keys.includes(role)) return "Enter it again";
  return settings[role]?.has_key ? "Kept for this URL" : "None";
}

function show(settings) {
  byId("model").textContent = settings.llm?.model ?? settings.server_models.llm;
  fields.speaker.value = settings.speaker ?? "";
  for (const role of ROLES) {
    const fallback = (role === "extractor" && settings.llm?.model) || settings.server_models[role];
    fields[role].disabled = !settings.editable;
    fields[`${role}.base_url`].value = settings[role]?.base_url ?? "";
    Object.assign(fields[`${role}.model`], { value: settings[role]?.model ?? "", placeholder: fallback });
    Object.assign(fields[`${role}.api_key`], { value: "", placeholder: keyHint(settings, role) });
  }
}

function typed(role) {
  const [base_url, model, key] = ["base_url", "model", "api_key"].map((name) =>
    fields[`${role}.${name}`].value.trim(),
  );
  if (!(base_url || model || key)) return null;
  if (!(base_url && model)) throw new Error("An endpoint needs both a base URL and a model.");
  return { base_url, model, api_key: key || null };
}

async function reporting(work) {
  byId("settings-problem").textContent = "";
  await work().catch((error) => (byId("settings-problem").textContent = error.message));
}

// Saving a form that was never filled would wipe the endpoints.
function setReady(ready) {
  for (const id of ["settings-fields", "save", "new-session"]) byId(id).disabled = !ready;
}

async function fetchSettings() {
  const settings = await call("GET", "/settings");
  const speaker = localStorage.getItem(OLD_NAME);
  if (speaker && !settings.speaker) await call("PUT", "/name", { speaker });
  localStorage.removeItem(OLD_NAME);
  return { ...settings, speaker: settings.speaker ?? speaker };
}

export async function loadSettings() {
  clearTimeout(reloading);
  try {
    show(await fetchSettings());
    setReady(true);
    byId("settings-problem").textContent = "";
  } catch (error) {
    byId("settings-problem").textContent = `Waiting for the settings to load. ${error.message}`;
    if (byId("settings").open) reloading = setTimeout(loadSettings, RELOAD_MILLISECONDS);
  }
}

async function save(startAfresh) {
  if (!fields.llm.disabled) {
    await call("PUT", "/settings", { llm: typed("llm"), extractor: typed("extractor") });
  }
  await call("PUT", "/name", { speaker: fields.speaker.value.trim() });
  if (startAfresh) return openUser((await call("POST", "/sessions")).id);
  byId("settings").close();
  byId("settings").dispatchEvent(new Event("saved"));
  await loadSettings();
}

byId("open-settings").addEventListener("click", () => {
  setReady(false);
  byId("settings").showModal();
  loadSettings();
});
byId("close-settings").addEventListener("click", () => byId("settings").close());
byId("settings").addEventListener("close", () => byId("settings-form").reset());
byId("settings-form").addEventListener("submit", (event) => {
  event.preventDefault();
  reporting(() => save(event.submitter === byId("new-session")));
});

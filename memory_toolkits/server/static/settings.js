// The settings dialog. Keys go to the server and are kept nowhere in the browser.

import { call, userId } from "./api.js";
import { byId } from "./dom.js";

const ROLES = ["llm", "extractor"];
const SPEAKER = `speaker:${userId}`;
const fields = byId("settings-form").elements;

export const speaker = () => localStorage.getItem(SPEAKER) || undefined;

export function forgetSpeaker() {
  localStorage.removeItem(SPEAKER);
}

function keyHint(settings, role) {
  if (settings.lost_keys.includes(role)) return "Enter it again";
  return settings[role]?.has_key ? "Kept for this URL" : "None";
}

function show(settings) {
  byId("model").textContent = settings.llm?.model ?? settings.server_models.llm;
  fields.speaker.value = speaker() ?? "";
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

export const loadSettings = () => reporting(async () => show(await call("GET", "/settings")));

async function save() {
  localStorage.setItem(SPEAKER, fields.speaker.value.trim());
  if (!fields.llm.disabled) {
    show(await call("PUT", "/settings", { llm: typed("llm"), extractor: typed("extractor") }));
  }
  byId("settings").close();
}

byId("open-settings").addEventListener("click", async () => {
  await loadSettings();
  byId("settings").showModal();
});
byId("close-settings").addEventListener("click", () => byId("settings").close());
byId("settings").addEventListener("close", () => byId("settings-form").reset());
byId("settings-form").addEventListener("submit", (event) => {
  event.preventDefault();
  reporting(save);
});

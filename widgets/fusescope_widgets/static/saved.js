// Reads the state that a saved page carries, as `assets.py` packed it.

export async function savedState() {
  const packed = JSON.parse(document.getElementById("state").textContent);
  const state = typeof packed === "string" ? await unzipped(packed) : packed;
  // A later launch of a kernel is held as its difference from the first.
  for (const [key, view] of Object.entries(state.views ?? {}))
    if (view?.like) state.views[key] = patched(state.views[view.like], view.patch);
  return state;
}

function unzipped(base64) {
  const bytes = Uint8Array.from(atob(base64), (each) => each.charCodeAt(0));
  return new Response(
    new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")),
  ).json();
}

// The inverse of `patch` in `patches.py`.
function patched(base, patch) {
  if (Array.isArray(patch)) return patch[0];
  if (typeof base === "string") return patched(base.split("\n"), patch).join("\n");
  const own = Array.isArray(base) ? [...base] : { ...base };
  for (const [key, each] of Object.entries(patch)) own[key] = patched(base[key], each);
  return own;
}

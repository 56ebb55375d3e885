// Signing in, and requests that bear the credential. The credential is kept for this tab and this origin alone.

const session = { credential: sessionStorage.getItem("credential") ?? "", refusal: "" };

/** A response whose status is not a success. */
class HTTPError extends Error {
  /**
   * @param {number} status
   * @param {Problem} problem
   */
  constructor(status, problem) {
    super(problem.detail);
    this.status = status;
    this.problem = problem;
  }
}

/**
 * @param {string} path Relative, so that the page also works under a proxy's prefix.
 * @param {RequestInit} options
 */
async function request(path, options) {
  const bearer = String.fromCharCode(...new TextEncoder().encode(session.credential)); // A header holds bytes, so encode the text as UTF-8.
  const response = await fetch(path, { ...options, cache: "no-store", headers: { ...options.headers, Authorization: `Bearer ${bearer}` } });
  if (response.ok) return response;
  const isOurs = response.headers.get("Content-Type") === "application/problem+json";
  throw new HTTPError(response.status, isOurs ? await response.json() : { code: "unavailable", detail: `a proxy answered ${response.status}` });
}

/**
 * @param {string} credential Empty to sign out.
 * @param {string} refusal Why the previous credential was dropped.
 */
function useCredential(credential, refusal = "") {
  Object.assign(session, { credential, refusal });
  sessionStorage.setItem("credential", credential);
  clearFeeds();
  redraw();
}

/** Takes a pass out of the address bar, where it would be seen, bookmarked and shared. */
function takePass() {
  if (!param("pass")) return;
  useCredential(param("pass"));
  updateParams({ pass: "" });
}

function signOut() {
  drafts.clear();
  useCredential("");
}

/** @param {HTTPError} refusal */
function signOutFor(refusal) {
  const isPass = /^\d+\.[\w-]{43}$/.test(session.credential);
  const unknown = isPass ? "This sign-in has expired, or is for another cluster." : "That is not this cluster's token.";
  useCredential("", refusal.status === 401 ? unknown : "That token can only call functions.");
}

function signInView() {
  /** @param {SubmitEvent & {target: HTMLFormElement}} event */
  const onsubmit = (event) => {
    event.preventDefault();
    useCredential(String(new FormData(event.target).get("token")).trim());
    event.target.reset();
  };
  return h("form.card.sign-in", { onsubmit },
    h("h1", {}, "Sign in"),
    session.refusal && notice("bad", session.refusal),
    h("p", {}, "Run ", h("code", {}, "hotpin dashboard"), " for a link that signs you in, or give the cluster's token."),
    h("label", { for: "token" }, "Token"),
    h("input", { id: "token", name: "token", type: "password", required: true, autocomplete: "off", autofocus: true }),
    h("button.primary", {}, "Sign in"));
}

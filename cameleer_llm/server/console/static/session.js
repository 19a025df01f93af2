// The credential, and the requests that carry it. An admin key lasts as long as its tab. A link's pass, which
// dies with the server, is shared by the browser's tabs.

const NAME = "cameleer-console";

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const credential = () => sessionStorage.getItem(NAME) ?? localStorage.getItem(NAME);

export function signOut() {
  sessionStorage.removeItem(NAME);
  localStorage.removeItem(NAME);
}

export async function signInWithKey(key) {
  if (!/^cml_\w+$/.test(key)) throw new Refusal("That is not a key of this server's. They start with cml_.");
  await ask("pages/keys", { token: key });
  sessionStorage.setItem(NAME, key);
}

export async function signInWithLink(token) {
  const { pass } = await ask("pass", { token: encodeURIComponent(token), body: {} });
  signOut();
  localStorage.setItem(NAME, pass);
}

export async function ask(path, { body, token = credential() } = {}) {
  let response;
  try {
    response = await fetch(new URL(`api/${path}`, import.meta.url), {
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer ${token}` },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(30_000),
    });
  } catch {
    throw new Refusal("The server cannot be reached.");
  }
  const reply = await response.json().catch(() => null);
  if (response.ok && reply) return reply;
  throw new Refusal(reply?.error ?? `The server answered ${response.status}.`, response.status);
}

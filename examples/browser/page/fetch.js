// @ts-check

/** A response that is not an error. An error's cause is the status, if there was one.
 * @type {(url: string) => Promise<Response>} */
export async function need(url) {
  const response = await fetch(url).catch((error) => {
    throw new Error(`cannot fetch ${url}: ${error.message}`);
  });
  if (!response.ok) throw new Error(`cannot fetch ${url}: status ${response.status}`, { cause: response.status });
  return response;
}

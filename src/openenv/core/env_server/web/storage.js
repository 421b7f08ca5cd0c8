// The browser's "localStorage" and "sessionStorage". A frame on another site may have neither.

export function kept(store, key) {
  try {
    return window[store].getItem(key);
  } catch {
    return null;
  }
}

export function keep(store, key, value) {
  try {
    window[store].setItem(key, value);
  } catch {
    // Then a reload forgets it.
  }
}

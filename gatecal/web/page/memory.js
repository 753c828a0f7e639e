// What the browser remembers. A browser may refuse to, and the page then works on from its own variables.

class Memory {
  #storage;
  #unsaved = new Map();

  constructor(storage) {
    this.#storage = storage;
  }

  #attempt(use, otherwise) {
    try {
      return use(this.#storage());
    } catch {
      return otherwise;
    }
  }

  read(key) {
    return this.#unsaved.get(key) ?? this.#attempt((storage) => JSON.parse(storage.getItem(key)), null);
  }

  // Returns whether the value will outlive the page.
  write(key, value) {
    this.#unsaved.delete(key);
    const isSaved = this.#attempt((storage) => storage.setItem(key, JSON.stringify(value)) ?? true, false);
    if (!isSaved) this.#unsaved.set(key, value);
    return isSaved;
  }

  remove(key) {
    this.#unsaved.delete(key);
    this.#attempt((storage) => storage.removeItem(key));
  }

  under(prefix) {
    const keys = [...this.#unsaved.keys(), ...this.#attempt(Object.keys, [])];
    return keys.filter((key) => key.startsWith(prefix)).map((key) => this.read(key));
  }
}

export const tabMemory = new Memory(() => sessionStorage); // It outlives a reload.
export const browserMemory = new Memory(() => localStorage); // It outlives the tab.

export const randomName = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

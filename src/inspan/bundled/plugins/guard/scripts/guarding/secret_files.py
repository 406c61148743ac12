"""Which files hold secrets, and where they lie under a folder."""

import os

SECRET_ENDINGS = (
    *("/.netrc", "/_netrc", "/.pgpass", "/.pypirc", "/.git-credentials", "/.vault-token", "/.dev.vars"),
    *("/id_rsa", "/id_dsa", "/id_ecdsa", "/id_ed25519", "/id_ecdsa_sk", "/id_ed25519_sk", "/.my.cnf"),
    *("/.aws/credentials", "/.kube/config", "/.docker/config.json", "/gh/hosts.yml", "/.credentials.json"),
    *("/application_default_credentials.json", "/gcloud/credentials.db", "/gcloud/access_tokens.db"),
    *("/.cargo/credentials.toml", "/.cargo/credentials", "/.streamlit/secrets.toml", "/.gem/credentials"),
    *("/.inspan/auth.json", "/.inspan/runtime/auth.json", "/.codex/auth.json", "/opencode/auth.json"),
    *("/.gemini/oauth_creds.json", "/.azure/msal_token_cache.json", "/credentials.tfrc.json"),
    *("/mcp-auth.json", "/.qwen/oauth_creds.json", "/.pi/agent/auth.json"),
    *("/huggingface/token", "/git/credentials", "/etc/shadow", ".p12", ".pfx", ".ppk", "private.pem"),
)
STORES = {".ssh", ".aws", ".gnupg", ".kube"}
INSIDE_STORES = ("/.aws/sso/cache", "/.aws/cli/cache", "/.gnupg/private-keys-v1.d")
KEY_NAMES = {"master", "private", "server", "client", "tls", "ssl", "ca", "secret", "production"}
PUBLIC_SSH = ("config", "known_hosts", "authorized_keys", "allowed_signers")
TEMPLATES = {"example", "sample", "template", "tmpl", "tpl", "dist", "default", "defaults", "schema"}
CODE = {"js", "mjs", "cjs", "ts", "py", "md"}
# Under these, `credentials.json` is about credentials, unless its text shows that it holds one.
WORDING_FOLDERS = {"locale", "locales", "_locales", "i18n", "l10n", "lang", "langs", "languages", "messages"}
WORDING_FOLDERS |= {"translations", "schema", "schemas", "docs", "examples", "fixtures", "mocks", "__mocks__"}
# What lies in these is other people's, sample keys included.
UNSEARCHED = {".git", "node_modules", "site-packages", "__pycache__"}
MAX_ENTRIES = 100_000
_CLUES = ("env", "key", "pem", "cred", "auth", "account", "secret", "npmrc")
_LAST_NAMES = tuple(ending.rpartition("/")[2] for ending in SECRET_ENDINGS)


def is_template(path: str) -> bool:
    name = os.path.basename(path).lower()
    return not TEMPLATES.isdisjoint(name.replace("-", ".").replace("_", ".").split("."))


def has_secret_name(path: str) -> bool:
    path = "/" + path.replace("\\", "/").lower()  # macOS and Windows ignore case
    folder, _, name = path.rpartition("/")
    parts = name.split(".")
    if folder.endswith("/.ssh"):
        return not name.startswith(PUBLIC_SSH) and parts[-1] != "pub"
    if is_template(name) or parts[-1] in CODE:
        return False
    return (
        path.endswith(SECRET_ENDINGS)
        or folder.endswith(INSIDE_STORES)
        or name in STORES
        or (name == "credentials.json" and WORDING_FOLDERS.isdisjoint(folder.split("/")[-3:]))
        or (name.endswith("key.pem") and "pub" not in name)
        or parts[:2] == ["", "env"]
        or (len(parts) > 1 and parts[-1] == "env" and parts[-2] not in ("process", "meta"))
        or (len(parts) == 2 and parts[1] == "key" and parts[0] in KEY_NAMES)
    )


def is_secret(path: str) -> bool:
    """`path` is absolute. Where its name leaves a doubt, the file's place or text decides."""
    name = os.path.basename(path).lower()
    if has_secret_name(path):
        return name in STORES or not os.path.isdir(path)  # such as a virtual environment named .env
    if name == "auth.json":
        homes = [
            os.path.realpath(os.environ[each]) for each in ("INSPAN_HOME", "CODEX_HOME") if each in os.environ
        ]
        return os.path.dirname(path).removesuffix("/runtime") in homes
    if name == ".npmrc":
        tokens = [line for line in read(path).splitlines() if "_auth" in line and "${" not in line]
        return bool(tokens) or path == os.path.realpath(os.path.expanduser("~/.npmrc"))
    is_account = name.endswith(".json") and any(word in name for word in ("cred", "account", "key"))
    may_be_key = is_account or name.endswith((".pem", ".key"))
    return may_be_key and not is_template(name) and "PRIVATE KEY-----" in read(path)


def read(path: str) -> str:
    """The start of a regular file, or nothing."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read(1 << 20).removeprefix("\ufeff")


def secrets_under(root: str, *, follow_links: bool = False) -> list[str]:
    """The nearest come first, so the limit on a huge tree costs only its deepest files."""
    found, folders, seen = [], [root], 0
    for folder in folders:
        try:
            entries = list(os.scandir(folder))
        except OSError:
            continue
        in_store = not STORES.isdisjoint(folder.split(os.sep))
        for entry in entries:
            name = entry.name.lower()
            if entry.is_dir(follow_symlinks=False):
                if name not in UNSEARCHED:
                    folders.append(entry.path)
            elif entry.is_symlink():
                if follow_links and (is_secret(entry.path) or is_secret(os.path.realpath(entry.path))):
                    found.append(entry.path)
            elif (in_store or _is_suspect(name)) and is_secret(entry.path):
                found.append(entry.path)
        if (seen := seen + len(entries)) > MAX_ENTRIES:
            break
    return found


def _is_suspect(name: str) -> bool:
    """A quick test, which every secret's name passes."""
    for clue in _CLUES:
        if clue in name:
            return True
    return name.endswith(_LAST_NAMES)

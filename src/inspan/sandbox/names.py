"""What the sandbox protects, hides and passes on."""

HARNESS_FILES = (
    *(".agents", ".claude", ".cline", ".clinerules", ".codex", ".cursor", ".gemini", ".opencode", ".pi"),
    *(".qwen", ".vscode", ".mcp.json", "opencode.json", "opencode.jsonc"),
    *(".github/agents", ".github/copilot", ".github/hooks", ".github/mcp.json"),
    *(".inspan", "inspan.toml", "inspan.lock", "inspan.local.toml"),
)
"""Where harnesses find hooks and servers. A folder counts whole, since a skill or agent can declare both."""

HOOK_MANAGER_FILES = (".githooks", ".husky", ".pre-commit-config.yaml")

LEFTHOOK_FILES = tuple(
    f"{prefix}lefthook{local}{extension}"
    for prefix in ("", ".")
    for local in ("", "-local")
    for extension in ("", ".yml", ".yaml", ".toml", ".json")
    if prefix or extension
)
"""So many that the absent ones are reserved only in a project that has one."""

PROTECTED = (".git", *HARNESS_FILES, *HOOK_MANAGER_FILES, *LEFTHOOK_FILES)

DEPENDENCY_FOLDERS = ("node_modules", "site-packages")
"""Packages come with such files, and nobody works in their folders."""

GIT_FILES = ("hooks", "config", "config.worktree", "commondir", "inspan")
"""In a Git folder. `commondir` says where the others are."""

PROJECT_CREDENTIALS = (".inspan/runtime", ".inspan/auth.json")

CREDENTIALS = (
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".password-store", ".pki", ".Xauthority"),
    *(".aws", ".azure", ".oci", ".kube", ".docker", ".boto", ".s3cfg", ".vault-token", ".terraformrc"),
    *(".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".databrickscfg", ".fly"),
    *(".npmrc", ".yarnrc.yml", ".pypirc", ".gem/credentials"),
    *(".cargo/credentials", ".cargo/credentials.toml"),
    *(".m2/settings.xml", ".gradle/gradle.properties", ".composer/auth.json", ".pgpass", ".my.cnf"),
    *(".bash_history", ".zsh_history", ".mozilla", ".cache/huggingface/token", ".huggingface/token"),
    *(".inspan", ".claude.json", ".claude/.credentials.json", ".codex/auth.json", ".copilot/config.json"),
    *(".gemini/oauth_creds.json", ".gemini/.env", ".qwen/oauth_creds.json", ".qwen/.env"),
    *(".pi/agent/auth.json", ".cline/data", ".local/share/opencode/auth.json", ".local/share/keyrings"),
    *("Library/Keychains", "Library/Cookies", "Library/Application Support/Google/Chrome"),
    "Library/Application Support/Firefox",
)
"""In the user's home."""

CONFIG_CREDENTIALS = (
    *("gh", "hub", "glab-cli", "git/credentials", "github-copilot", "gcloud", "doctl", "op", "rclone"),
    *("sops", "containers/auth.json", "pypoetry/auth.toml", "google-chrome", "chromium", "BraveSoftware"),
)
"""In `~/.config` and `XDG_CONFIG_HOME`."""

CREDENTIAL_VARIABLES = (
    *("AWS_SHARED_CREDENTIALS_FILE", "AZURE_CONFIG_DIR", "CLOUDSDK_CONFIG", "DOCKER_CONFIG", "GH_CONFIG_DIR"),
    *("GNUPGHOME", "GOOGLE_APPLICATION_CREDENTIALS", "KUBECONFIG", "NETRC", "PGPASSFILE", "SSH_AUTH_SOCK"),
)
"""Each names a store that is not in its usual place."""

VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "LANGUAGE", "TZ", "NO_COLOR", "CI"),
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("EMAIL", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM"),
    *("CC", "CXX", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "SDKROOT", "DEVELOPER_DIR", "JAVA_HOME", "NVM_DIR"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYENV_ROOT", "GOPATH", "GOROOT"),
    *("CARGO_HOME", "RUSTUP_HOME", "SYSTEMROOT", "COMSPEC", "PATHEXT", "USERPROFILE", "TEMP"),
)

VARIABLE_FAMILIES = ("LC_", "GIT_AUTHOR_", "GIT_COMMITTER_")

NETWORK_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")

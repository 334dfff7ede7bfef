"""Each real client: how it is pointed at the scripted model, kept from asking first-run questions, and started.

Nothing here mentions agent-comm. All that a client knows of it is what `install` wrote.
"""

import json
import time

from support.real.apis import Call

KEY = "sk-ant-dummy-key-for-the-scripted-model"


class Client:
    name: str
    """As `install` calls it."""
    program: tuple
    ready: str
    """What its window shows once it takes a prompt."""
    resume = ("--resume",)
    preset: str
    """As `bridge --acp` calls it. Such a client also has its model's calls: `command`, `create` and `read`."""

    def __init__(self, sandbox, model, *folders):
        """`folders` are those that it is to trust."""
        self.sandbox, self.model, self.folders = sandbox, model, [str(folder) for folder in folders]
        self.variables = self.configure()

    def write(self, path, content):
        path = self.sandbox.user_folder / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))

    def open(self, *arguments, folder=None):
        """A window that is ready for a prompt."""
        window = self.start(*arguments, folder=folder)
        window.await_text(self.ready)
        return window

    def start(self, *arguments, folder=None):
        folder = folder or self.folders[0]
        return self.sandbox.terminal(*self.program, *arguments, folder=folder, variables=self.variables)

    def interrupt(self, window):
        window.press("Escape")

    def run(self, *arguments):
        """What a command without a window prints."""
        return self.sandbox.run(*self.program, *arguments, folder=self.folders[0], variables=self.variables).stdout


class ClaudeCode(Client):
    name = "claude-code"
    # Its default mode needs the real service.
    program = ("claude", "--permission-mode", "default")
    ready = "? for shortcuts"
    compacted = "Compacted"
    headless = ("-p",)
    preset = "claude"

    def command(self, line):
        return Call("Bash", {"command": line})

    def create(self, path, text):
        return Call("Write", {"file_path": str(path), "content": text})

    def read(self, path):
        return Call("Read", {"file_path": str(path)})

    def configure(self):
        settings = {
            "hasCompletedOnboarding": True,
            "theme": "dark",
            "customApiKeyResponses": {"approved": [KEY[-20:]]},
            "projects": {folder: {"hasTrustDialogAccepted": True} for folder in self.folders},
        }
        self.write(".claude.json", settings)
        return {
            "ANTHROPIC_BASE_URL": self.model.url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }


class Codex(Client):
    name = "codex"
    program = ("codex",)
    ready = "Ask Codex to do anything"
    compacted = "compacted"
    resume = ("resume",)
    headless = ("exec", "--skip-git-repo-check")
    preset = "codex"

    def command(self, line):
        return Call("exec_command", {"cmd": line, "sandbox_permissions": "require_escalated", "justification": "Work"})

    def create(self, path, text):
        patch = f"*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch"
        return Call("exec_command", {"cmd": f"apply_patch <<'END'\n{patch}\nEND"})

    def read(self, path):
        return Call("exec_command", {"cmd": f"cat {path}"})

    def configure(self):
        trusted = "".join(f'[projects."{folder}"]\ntrust_level = "trusted"\n\n' for folder in self.folders)
        self.write(
            ".codex/config.toml",
            'model = "scripted"\nmodel_provider = "scripted"\ncheck_for_update_on_startup = false\n\n'
            f'{trusted}[model_providers.scripted]\nname = "Scripted"\nbase_url = "{self.model.url}/v1"\n'
            'wire_api = "responses"\n',
        )
        return {}

    def open(self, *arguments, folder=None):
        """The first time, its user must trust the hooks."""
        window = self.start(*arguments, folder=folder)
        if "trusted_hash" not in (self.sandbox.user_folder / ".codex/config.toml").read_text():
            window.press_at("Trust all", "Down", "Enter")
        window.await_text(self.ready)
        return window


class Gemini(Client):
    name = "gemini"
    program = ("gemini",)
    ready = "Type your message"
    headless = ("-p",)
    preset = "gemini"

    def command(self, line):
        return Call("run_shell_command", {"command": line})

    def create(self, path, text):
        return Call("write_file", {"file_path": str(path), "content": text})

    def read(self, path):
        return Call("read_file", {"file_path": str(path)})

    def configure(self):
        settings = {
            "model": {"name": "gemini-2.5-pro"},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
        }
        self.write(".gemini/settings.json", settings)
        self.write(".gemini/trustedFolders.json", dict.fromkeys(self.folders, "TRUST_FOLDER"))
        return {"GOOGLE_GEMINI_BASE_URL": self.model.url, "GEMINI_API_KEY": KEY}


class OpenCode(Client):
    name = "opencode"
    program = ("opencode",)
    ready = "ctrl+p"
    compacted = "Compaction ·"
    resume = ("--session",)
    headless = ("run",)
    preset = "opencode"

    def command(self, line):
        return Call("bash", {"command": line})

    def create(self, path, text):
        return Call("write", {"filePath": str(path), "content": text})

    def read(self, path):
        return Call("read", {"filePath": str(path)})

    def configure(self):
        provider = {"anthropic": {"options": {"baseURL": f"{self.model.url}/v1", "apiKey": KEY}}}
        settings = {"model": "anthropic/claude-sonnet-4-5", "autoupdate": False, "provider": provider}
        self.write(".config/opencode/opencode.json", settings)
        # With any plugin it tries to fetch its own plugin package, and would wait over a minute for the network.
        return {"OPENCODE_DISABLE_MODELS_FETCH": "1", "npm_config_offline": "true"}

    def interrupt(self, window):
        window.press("Escape")
        window.await_text("again to interrupt")
        window.press("Escape")


class Copilot(Client):
    name = "copilot"
    program = ("copilot",)
    ready = "? help"
    compacted = "Compaction completed"
    headless = ("-p",)

    def configure(self):
        self.write(".copilot/config.json", {"trustedFolders": self.folders})
        # What `/experimental on` stores
        self.write(".copilot/settings.json", {"experimental": True})
        return {
            "COPILOT_PROVIDER_BASE_URL": self.model.url,
            "COPILOT_PROVIDER_TYPE": "anthropic",
            "COPILOT_PROVIDER_API_KEY": KEY,
            "COPILOT_MODEL": "claude-sonnet-4.5",
            "COPILOT_OFFLINE": "true",
        }

    def interrupt(self, window):
        """It takes two presses in quick succession, and a busy machine can part them or run them together."""
        window.await_text("esc interrupt")
        for _ in range(20):
            if "esc interrupt" not in window.screen and "esc again" not in window.screen:
                return
            window.press("Escape")
            time.sleep(0.1)
            window.press("Escape")
            time.sleep(2)

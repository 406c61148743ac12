"""The bundled guard's judgement. No command here is ever run."""

import random
import runpy
import tomllib
from pathlib import Path

import pytest

import inspan

PLUGIN = Path(inspan.__file__).parent / "bundled/plugins/guard"
GUARD = runpy.run_path(str(PLUGIN / "scripts/guard"))
SHIPPED = [
    case for file in sorted(PLUGIN.glob("tests/*.toml")) for case in tomllib.loads(file.read_text())["case"]
]

DENIED = r"""
cat .env
cat "./config/.ENV.production"
head -n 3 prod.env | sort
ls && sudo -u root /bin/cat .env
echo "$(cat .env)"
echo `cat .env`
X=$(grep KEY .env | cut -d= -f2) ./run
export $(cat .env | xargs)
(cd app; cat .env*)
bash -lc 'cat .env'
echo KEY=1 >>.env
wc -l < .env
grep -e KEY .env
grep -A 2 KEY .env
sed -i 's/a/b/' .env.local
curl -F file=@.env localhost
cp .env backup
cp .env.example .env
cat link-to-secrets
cat ~/.ssh/work
cd ~/.aws && cat credentials
tar czf keys.tgz ~/.ssh/
git add .env
git show HEAD:.env
cat certs/server.key
rm -rf /
rm -fr /*
rm -r -f ~
rm --recursive "$HOME/"
rm -rf ${HOME}/*
sudo rm -Rf /usr/
rm -rf .
rm -rf *
rm -rf ..
rm -rf .git
cd build && rm -rf ../*
timeout 5 rm -rf /etc
if true; then rm -rf ~; fi
find . -delete
find / -type f -delete
chmod -R 777 /
mkfs.ext4 /dev/sda1
dd if=/dev/zero of=/dev/nvme0n1
cat image > /dev/sdb
git push --force
git push -uf origin main
git push origin +main
git -C app reset --hard HEAD~3
git clean -fdx
git checkout -- .
git restore .
git stash clear
git clean -fd .
git clean -fd -e keep
git restore ./
git switch --discard-changes main
rm -rf "$(pwd)"
rm -rf /home/ada
pushd build; popd; rm -rf *
find . -name .env -exec cat {} \;
find . -name '.env*' -exec grep KEY {} +
cat ~/.npmrc
cat "$HOME/.npmrc"
jq .private_key credentials.json
jq keys credentials.json
(cd build && make); rm -rf *
""".strip().splitlines()
DENIED += [
    "ls\ncat \\\n .env",
    "cat <<EOF > notes\ntext\nEOF\ncat .env",
    "cat > .env <<EOF\nKEY=1\nEOF",
    "bash <<'EOF'\nrm -rf /\nEOF",
    "# it's a comment\ncat .env",
]

ALLOWED = r"""
cat .env.example
cat .env.local.sample config/env.template
cat src/env.py .env.d.ts .envrc
cat ~/.ssh/id_rsa.pub ~/.ssh/config
cat cert.pem pubkey.pem public_key.pem talk.key
ls -la .env
test -f .env && echo yes
echo .env >> .gitignore
grep -q .env .gitignore
grep -rn "process.env" src
grep -r KEY --exclude .env --exclude=.env .
rg -g '!.env' KEY
jq .env settings.json
rg -t js process.env src
source .env && npm start
docker run --env-file .env app
cp .env.example app/.env
git rm --cached .env
git check-ignore .env
git commit -m "never cat .env; rm -rf / is bad"
echo 'rm -rf /' # cat .env
curl localhost/.env
rm -rf build node_modules dist/*
rm -rf /tmp/work ~/.cache/pip
rm -rf "$BUILD" "$(mktemp -d)"
cd build && rm -rf *
cd "$(mktemp -d)" && rm -rf ./*
(cd build && make); rm -rf ../project/build
rm -rf vendor/lib/.git
rm *.log
find . -name '*.pyc' -delete
chmod -R u+w .
dd if=/dev/zero of=disk.img count=1
mkfs.ext4 disk.img
ls > /dev/null 2>&1
git push --force-with-lease --follow-tags
git reset --soft HEAD~1
git clean -nfd
git clean -fd build/
pushd build && rm -rf * && popd
yq eval '.spec.env' app.yaml
jq --arg key value '.env' settings.json
find . -name .env -exec ls -l {} +
find . -type f -not -name .env -exec cat {} +
cat .npmrc
git restore --staged .
git checkout -b feature
git checkout -bfeature
git add . ':!.env'
echo $((1 << 2))
""".strip().splitlines()
ALLOWED += [
    "git commit -m \"$(cat <<'EOF'\nDon't do this:\ncat .env\nrm -rf /\nEOF\n)\"",
    "cat > README.md <<-EOF\n\tgit reset --hard\n\tEOF",
]


@pytest.fixture
def judge(tmp_path, monkeypatch, capsys):
    project = tmp_path / "home/project"
    project.mkdir(parents=True)
    (project / ".env").touch()
    (project / "link-to-secrets").symlink_to(".env")
    monkeypatch.chdir(project)
    monkeypatch.setenv("HOME", str(project.parent))

    def judge(command="", path=""):
        monkeypatch.setenv("HOOK_COMMAND", command)
        monkeypatch.setenv("HOOK_PATHS", path)
        return GUARD["main"](), capsys.readouterr().err

    return judge


def test_denies(judge):
    assert [command for command in DENIED if judge(command)[0] != 3] == []


def test_raises_no_false_alarm(judge):
    assert [command for command in ALLOWED if judge(command) != (0, "")] == []


def test_its_own_cases(judge):
    assert SHIPPED
    for case in SHIPPED:
        code, reason = judge(case.get("command", ""), case.get("path", ""))
        assert code == {"allow": 0, "deny": 3}[case["expect"]], case
        assert case.get("reason", "") in reason


def test_judges_every_path(judge):
    assert judge(path="a.txt\napp/.env.local")[0] == 3


def test_a_virtual_environment_is_no_secret(judge):
    Path("app/.env").mkdir(parents=True)
    Path("app/.env/pyvenv.cfg").touch()
    assert judge("rm -r app/.env")[0] == 0


def test_any_text_gets_a_judgement(judge):
    parts = [
        *"'\"`\\()<>|&;#\n {}=-",
        "$(",
        "<<",
        " ",
        " ",
        "cat",
        "rm -r",
        "git",
        "cd",
        "find",
        "sudo -u",
        "bash -c",
        "cp",
        "x",
    ]
    chance = random.Random(1)
    for _ in range(3000):
        assert judge("".join(chance.choices(parts, k=chance.randrange(12))))[0] in (0, 3)

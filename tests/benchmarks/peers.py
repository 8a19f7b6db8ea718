"""Other tools, each in an environment of its own."""

import subprocess
import sys
import venv

REQUIREMENTS = {
    "on_langgraph": [
        "langgraph==1.3.6",
        "langgraph-checkpoint-sqlite==3.1.2",
        "langchain-openai==1.8.11",
        "openai[aiohttp]==3.76.1",
    ],
    "on_inspect": ["inspect-ai==0.3.298", "openai==3.76.1"],
    "select": ["llm-verifier==0.3.0"],
}


def python_of(name, environments):
    """The interpreter that runs a contender. A peer is installed the first time that it is asked for."""
    if name not in REQUIREMENTS:
        return sys.executable
    folder = environments / name
    record, wanted = folder / "requirements.txt", "\n".join(REQUIREMENTS[name])
    if not record.exists() or record.read_text() != wanted:
        venv.create(folder, with_pip=True, clear=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *REQUIREMENTS[name]], check=True)
        record.write_text(wanted)
    return str(folder / "bin/python")

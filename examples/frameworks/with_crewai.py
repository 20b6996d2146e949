"""A CrewAI agent whose tools are Sentinel's, so that each call is governed.

pip install crewai
export OPENAI_API_BASE=http://127.0.0.1:8080/v1 OPENAI_MODEL_NAME=my-model
python with_crewai.py http://127.0.0.1:8000/mcp "Sum up notes.txt in summary.txt"
"""

import os
import sys

# CrewAI reads these as it is imported. Without CREWAI_TESTING, it collects a trace of a user's first run.
os.environ.update(
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    CREWAI_TESTING="true",
    OTEL_SDK_DISABLED="true",
)

from crewai import LLM, Agent, Crew, Task
from crewai.mcp import MCPServerStdio


def main(url: str, task: str) -> None:
    # Through the stdio bridge, since on Python 3.11 CrewAI's MCPServerHTTP loses each result as it disconnects.
    sentinel = MCPServerStdio(
        command="sentinel",
        args=["mcp", "--url", url],
        env={"SENTINEL_KEY": key} if (key := os.getenv("SENTINEL_KEY")) else {},
    )
    model = LLM(
        provider="openai",
        base_url=os.environ["OPENAI_API_BASE"],
        model=os.environ["OPENAI_MODEL_NAME"],
        api_key=os.getenv("OPENAI_API_KEY", "none"),
    )
    clerk = Agent(
        role="Clerk",
        goal="Do the user's task with the tools",
        backstory="You say plainly when a call was blocked or denied.",
        llm=model,
        mcps=[sentinel],
    )
    work = Task(description=task, expected_output="A short report", agent=clerk)
    # With its cache, a repeated call would get the earlier answer, even "pending", and never reach Sentinel.
    print(Crew(agents=[clerk], tasks=[work], cache=False).kickoff())


if __name__ == "__main__":
    main(*sys.argv[1:])

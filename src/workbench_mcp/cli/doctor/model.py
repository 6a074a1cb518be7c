"""Checks the agent's model by asking its provider about it, which costs no tokens."""

from functools import partial
from typing import TYPE_CHECKING, Any

from workbench_mcp.cli.doctor.checks import Check, Finding
from workbench_mcp.errors import nearest
from workbench_mcp.settings import Settings
from workbench_mcp.settings.sections import AgentSettings

if TYPE_CHECKING:
    from workbench_mcp.agent.model import Model


def model_check(settings: Settings) -> Check:
    file = settings.folders.config / ".env"
    fix = f"Mend that, or choose another model with LLM_PROVIDER and LLM_MODEL in {file}."
    return Check("model", partial(_check, settings.agent), fix)


async def _check(agent: AgentSettings) -> Finding:
    from workbench_mcp.agent.models import NoModel, choose_model

    try:
        model = await choose_model(agent)
    except NoModel as missing:
        if agent.provider or agent.model:
            raise
        detail = "None. Only chat, ask and a2a need one: a host brings its own."
        return Finding("warn" if agent.ollama_host else "off", detail, str(missing))
    try:
        return await _ask_about(model)
    except Exception as error:  # Each client has errors of its own.
        is_gateway = (model.provider == "Anthropic" and agent.anthropic_base_url) or (
            model.provider not in {"Anthropic", "Ollama"} and agent.openai_base_url
        )
        status = getattr(error, "status_code", None)
        # A gateway need not list its models, and a restricted key need not be allowed to.
        if (is_gateway and status in {404, 405}) or (model.provider == "OpenAI" and status == 403):
            detail = f"{model.provider} answers, but does not say if it has {model.name}."
            return Finding("warn", detail, 'Try it with `workbench ask "Say hello"`.')
        raise model.explain(error) from None


async def _ask_about(model: "Model") -> Finding:
    client: Any = model.client
    if model.provider == "Ollama":
        if "tools" not in (await client.details(model.name)).capabilities:
            fix = "Set LLM_MODEL to one that can, or unset it."
            return Finding("fail", f"{model.name} cannot call tools.", fix)
    elif model.provider == "Anthropic":
        await client._async_client.with_options(max_retries=0).models.retrieve(model.name)
    elif model.provider == "OpenAI":
        await client.root_async_client.with_options(max_retries=0).models.retrieve(model.name)
    else:
        page = await client.root_async_client.with_options(max_retries=0).models.list()
        names = [each.id for each in page.data]
        if model.name not in names:  # Some servers answer to any name.
            meant = nearest(model.name, names)
            fix = f"Set LLM_MODEL to one that it lists{f', such as {meant}' if meant else ''}."
            return Finding("warn", f"{model.provider} does not list {model.name}.", fix)
    return Finding("ok", f"{model.provider} has {model.name}.")

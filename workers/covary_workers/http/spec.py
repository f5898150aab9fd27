"""Builds the schemas in /openapi.json."""

from typing import Any

import msgspec


class Refusal(msgspec.Struct):
    """The body of every reply that is not a success."""

    detail: str


class Spec:
    """Puts msgspec's types in the OpenAPI document, since FastAPI knows only pydantic's."""

    def __init__(self) -> None:
        self._schemas: dict[str, Any] = {}

    def of(self, reply: Any, body: Any = None) -> dict[str, Any]:
        extra: dict[str, Any] = {"responses": {"200": self._content(reply)}}
        return extra | ({"requestBody": self._content(body) | {"required": True}} if body else {})

    def of_refusals(self) -> dict[int | str, dict[str, Any]]:
        return {"default": {"description": "A refusal"} | self._content(Refusal)}

    def complete(self, document: dict[str, Any]) -> None:
        components = document.setdefault("components", {})
        components.setdefault("schemas", {}).update(self._schemas)
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}, {}]

    def _content(self, kind: Any) -> dict[str, Any]:
        template = "#/components/schemas/{name}"
        [schema], named = msgspec.json.schema_components([kind], ref_template=template)
        self._schemas |= named
        return {"content": {"application/json": {"schema": schema}}}

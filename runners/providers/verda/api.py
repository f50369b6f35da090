"""Verda's API: logging in, and reading what a project holds."""

import time
from dataclasses import replace
from typing import Any

from pydantic import Field

from sealrun.manifests.errors import ProviderRefused
from sealrun.manifests.inputs.settings import VerdaSettings
from sealrun.runners.providers.api import (
    MOST_PAGES,
    Answer,
    ApiResponse,
    Params,
    ProviderApi,
    segment,
)

TAG_KEY = "sealrun"
_TOKEN_PATH = "/oauth2/token"
_TOKEN_MARGIN_S = 60
_PAGE_SIZE = 100


class _Token(Answer):
    access_token: str = Field(pattern=r"^[!-~]+$", repr=False)
    refresh_token: str | None = Field(None, repr=False)
    expires_in: float = 3600


class _InstanceLabel(Answer):
    key: str
    value: str | None = None


class Named(Answer):
    """A key or a script, and the base of whatever else has a name."""

    id: str
    name: str | None
    tags: list[_InstanceLabel] | None = None

    @property
    def names(self) -> list[str | None]:
        return [self.name, *(tag.value for tag in self.tags or [] if tag.key == TAG_KEY)]


class Key(Named):
    key: str = ""


class Instance(Named):
    name: str | None = Field(alias="hostname")
    status: str
    ip: str | None = None
    os_volume_id: str | None = None
    volume_ids: list[str] | None = None


class Volume(Named):
    status: str
    is_permanently_deleted: bool | None = None


class ActionResult(Answer):
    status: str
    status_code: int | None = Field(None, alias="statusCode")


class VerdaApi(ProviderApi):
    name = "Verda"

    def __init__(self, settings: VerdaSettings) -> None:
        super().__init__(settings, settings.client_id_env, settings.client_secret_env)
        self._token = ""
        self._token_good_until = 0.0

    def authorization(self) -> dict[str, str]:
        if not self._token or time.monotonic() >= self._token_good_until:
            self._log_in()
        return {"Authorization": f"Bearer {self._token}"}

    def ask(
        self, method: str, path: str, json: object = None, params: Params | None = None
    ) -> ApiResponse:
        had_token = bool(self._token)
        try:
            return super().ask(method, path, json, params)
        except ProviderRefused:
            # A token can end before its time.
            self._token = ""
            if not had_token:
                raise
        return super().ask(method, path, json, params)

    def instance(self, instance_id: str) -> Instance | None:
        reply = self.ask("GET", f"/instances/{segment(instance_id)}")
        # Only the wording of this answer is known, and not its status.
        unknown_id = reply.status < 500 and "invalid instance id" in reply.message.lower()
        return None if reply.not_found or unknown_id else self.parse(Instance, reply)

    def instances(self) -> list[Instance]:
        listed = self.get_list(Instance, "/instances")
        return [instance for instance in listed if instance.status != "discontinued"]

    def volumes(self) -> list[Volume]:
        """The live ones are read first, so one that moves to the trash meanwhile is not missed."""
        listed = self.get_list(Volume, "/volumes") + self.get_list(Volume, "/volumes/trash")
        return [volume for volume in listed if not volume.is_permanently_deleted]

    def ssh_keys(self) -> list[Key]:
        return self.get_list(Key, "/ssh-keys")

    def scripts(self) -> list[Named]:
        scripts: list[Named] = []
        for page in range(1, MOST_PAGES + 1):
            reply = self.ask("GET", "/scripts", params={"page": page, "pageSize": _PAGE_SIZE})
            scripts += (rows := self.parse_list(Named, reply))
            total = reply.headers.get("X-Total-Count", "")
            if len(scripts) >= int(total) if total.isdecimal() else len(rows) < _PAGE_SIZE:
                return scripts
            if not rows:
                break
        raise self.unsettled("GET /scripts did not give all of its pages")

    def exists(self, path: str) -> bool:
        """For a key or a script, which comes back either as an object or as a list of one."""
        reply = self.ask("GET", path)
        if reply.not_found:
            return False
        if isinstance(reply.body, dict):
            reply = replace(reply, body=[reply.body])
        return bool(self.parse_list(Named, reply))

    def _error_in(self, body: dict[str, Any]) -> tuple[object, object]:
        return body.get("code"), body.get("message")

    def _log_in(self) -> None:
        """Logs in again with the credentials each time. The refresh token is not used."""
        client_id, secret = self.credentials
        grant = {
            "grant_type": "client_credentials",
            "client_id": client_id,
            "client_secret": secret,
        }
        # This endpoint has been seen to answer 404 for a moment.
        response = self._persist("POST", _TOKEN_PATH, {}, grant, also_on=404)
        reply = self._read(f"POST {_TOKEN_PATH}", response)
        if reply.status in (400, 401):
            raise self.rejected_credentials(reply)
        if reply.ok and isinstance(reply.body, dict):
            # Unscrubbed, since Verda may hand out a token again that is already hidden.
            reply = replace(reply, body=response.json())
        token = self.parse(_Token, reply)
        self._scrubber.add(token.access_token, token.refresh_token or "")
        self._token = token.access_token
        margin = min(_TOKEN_MARGIN_S, token.expires_in / 2)
        self._token_good_until = time.monotonic() + token.expires_in - margin

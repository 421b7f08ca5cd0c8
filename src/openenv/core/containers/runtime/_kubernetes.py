"""One namespace of a Kubernetes cluster, read and written as plain JSON."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from openenv._hints import missing_extra
from openenv.core._util.retries import is_passing_status, with_retries
from openenv.errors import ProviderError

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_TIMEOUT_S = (5.0, 30.0)
#: The keys whose values are quantities, or maps of them.
_QUANTITIES = ("limits", "requests", "overhead", "sizeLimit", "divisor")


class Busy(ProviderError):
    """The API server failed in a way that may pass."""


class Cluster:
    """Uses the kubeconfig if one is named or this is not a pod, and otherwise the pod's account."""

    def __init__(self, namespace: str | None = None, context: str | None = None) -> None:
        try:
            kubernetes = importlib.import_module("kubernetes")
        except ImportError as error:
            raise ProviderError(missing_extra("Running on Kubernetes", "kubernetes")) from error
        client, config = kubernetes.client, kubernetes.config
        kubeconfig = os.environ.get("KUBECONFIG")
        self.inside = "KUBERNETES_SERVICE_HOST" in os.environ and not (kubeconfig or context)
        self.configuration: Any = client.Configuration()
        try:
            if self.inside:
                config.load_incluster_config(self.configuration)
                usual = _OWN_NAMESPACE.read_text().strip()
            else:
                config.load_kube_config(kubeconfig, context, self.configuration)
                usual = _namespace_of(config, kubeconfig, context)
        except Exception as error:
            raise ProviderError(
                "No Kubernetes cluster is configured. Set KUBECONFIG, or run in a pod that has a "
                f"service account. ({error})"
            ) from error
        self.namespace: str = namespace or usual
        self.configuration.retries = 1
        self._has_answered = False
        self._api = client.ApiClient(self.configuration)
        self.core: Any = client.CoreV1Api(self._api)
        self.apps: Any = client.AppsV1Api(self._api)

    def read(self, method: Callable[..., Any], **arguments: Any) -> bytes:
        """Call an API method in this namespace, and return the body of its answer."""
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        try:
            answer = method(
                namespace=self.namespace,
                _preload_content=False,
                _request_timeout=_TIMEOUT_S,
                **arguments,
            )
            status, body = answer.status, answer.data
        except ApiException as error:
            status, body = error.status, error.body or error.reason
        except HTTPError as error:
            raise (Busy if self._has_answered else ProviderError)(
                f"No Kubernetes API answers at {self.configuration.host}. Start the cluster, or "
                f"choose another with KUBECONFIG or context=. ({error})"
            ) from error
        self._has_answered = True
        if not 200 <= status < 300:
            failure = Busy if is_passing_status(status) else ProviderError
            raise failure(f"Kubernetes refused: {_message(body)}", details={"status": status})
        return bytes(body)

    def insist(self, method: Callable[..., Any], done: int = 0, **arguments: Any) -> bytes:
        """As ``read``, with retries. The status ``done`` says that there is nothing left to do."""
        try:
            return with_retries(
                lambda: self.read(method, **arguments), lambda error: isinstance(error, Busy)
            )
        except ProviderError as error:
            if error.details.get("status") != done:
                raise
            return b""

    def create(self, method: Callable[..., Any], body: dict[str, Any]) -> None:
        """Create an object. Its name is random, so one that exists is of an earlier try."""
        self.insist(method, 409, body=body)

    def plain(self, value: Any) -> Any:
        """Return part of a manifest as plain JSON, though it may hold the client's own objects."""
        return _spelt_out(self._api.sanitize_for_serialization(value))

    def find(
        self, method: Callable[..., Any], selector: str, *, insist: bool = True
    ) -> list[dict[str, Any]]:
        """Return the objects that a listing ``method`` finds with a label selector."""
        ask = self.insist if insist else self.read
        return list(json.loads(ask(method, label_selector=selector))["items"])

    def delete(self, name: str) -> None:
        """Delete the Deployment and the Secret called ``name``. The former goes after its pods."""
        for method, policy in (
            (self.apps.delete_namespaced_deployment, "Foreground"),
            (self.core.delete_namespaced_secret, "Background"),
        ):
            self.insist(method, 404, name=name, propagation_policy=policy)

    def close(self) -> None:
        """Close the connection to the API server."""
        self._api.close()


def _namespace_of(config: Any, kubeconfig: str | None, context: str | None) -> str:
    """``list_kube_config_contexts`` would fail on a file with no current context."""
    merged = config.kube_config.KubeConfigMerger(kubeconfig or config.KUBE_CONFIG_DEFAULT_LOCATION)
    chosen = merged.config["contexts"].get_with_name(context or merged.config["current-context"])
    return str(chosen["context"].safe_get("namespace") or "default")


def _spelt_out(value: Any, quantity: bool = False) -> Any:
    """Make quantities text. The API takes numbers too, but its newer clients do not."""
    if isinstance(value, dict):
        return {key: _spelt_out(one, quantity or key in _QUANTITIES) for key, one in value.items()}
    if isinstance(value, list):
        return [_spelt_out(one) for one in value]
    return str(value) if quantity and isinstance(value, int | float) else value


def _message(body: str | bytes) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        return str(body)

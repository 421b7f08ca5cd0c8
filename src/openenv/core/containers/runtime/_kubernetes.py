"""One namespace of a Kubernetes cluster, read and written as plain JSON."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from openenv._hints import missing_extra
from openenv.errors import ProviderError

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_TIMEOUT_S = (5.0, 30.0)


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
                contexts, active = config.list_kube_config_contexts(kubeconfig)
                chosen = next((c for c in contexts if c["name"] == context), active)
                usual = chosen["context"].get("namespace", "default")
        except Exception as error:
            raise ProviderError(
                "No Kubernetes cluster is configured. Set KUBECONFIG, or run in a pod that has a "
                f"service account. ({error})"
            ) from error
        self.namespace: str = namespace or usual
        self.configuration.retries = 1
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
            raise ProviderError(
                f"No Kubernetes API answers at {self.configuration.host}. Start the cluster, or "
                f"choose another with KUBECONFIG or context=. ({error})"
            ) from error
        if not 200 <= status < 300:
            raise ProviderError(f"Kubernetes refused: {_message(body)}", details={"status": status})
        return bytes(body)

    def find(self, method: Callable[..., Any], selector: str) -> list[dict[str, Any]]:
        """Return the objects that a listing ``method`` finds with a label selector."""
        return list(json.loads(self.read(method, label_selector=selector))["items"])

    def delete(self, name: str) -> None:
        """Delete the Deployment and the Secret called ``name``. The former goes after its pods."""
        for method, policy in (
            (self.apps.delete_namespaced_deployment, "Foreground"),
            (self.core.delete_namespaced_secret, "Background"),
        ):
            try:
                self.read(method, name=name, propagation_policy=policy)
            except ProviderError as error:
                if error.details.get("status") != 404:
                    raise

    def close(self) -> None:
        """Close the connection to the API server."""
        self._api.close()


def _message(body: str | bytes) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        return str(body)

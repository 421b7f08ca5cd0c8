#!/usr/bin/env bash
# Inside the namespaces of with-rig.sh: starts the engines in RIG_ENGINES, then runs the command.
set -euo pipefail
export PATH=$RIG_CACHE/docker/usr/bin:$RIG_CACHE/docker/usr/sbin:$RIG_CACHE/kubernetes/bin:$PATH:/usr/sbin:/sbin
node=10.77.0.1
api=https://$node:6443
mkdir -p "$RIG"/{logs,lib,home,tmp,cni,sysctl}

start() { "$@" >"$RIG/logs/${1##*/}.log" 2>&1 </dev/null & }

wanted() { [[ " $RIG_ENGINES " = *" $1 "* ]]; }

await() {
    local what=$1 deadline=$((SECONDS + 240))
    shift
    until "$@" >/dev/null 2>&1; do
        if ((SECONDS > deadline)); then
            tail -n 15 "$RIG"/logs/*.log >&2
            echo "rig: $what did not start" >&2
            exit 1
        fi
        sleep 0.5
    done
}

isolate() {
    mount -t tmpfs none /run
    mount -t tmpfs none /var/log
    mount --bind "$RIG/lib" /var/lib
    mount --make-rshared /
    # Docker and the kubelet write these machine-wide settings, so they get scratch copies.
    for setting in /proc/sys/{vm/{overcommit_memory,panic_on_oom},kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}}; do
        cat "$setting" >"$RIG/sysctl/${setting##*/}"
        mount --bind "$RIG/sysctl/${setting##*/}" "$setting"
    done
    ip link set lo up
    ip link add node0 type bridge
    ip address add "$node/24" dev node0
    ip link set node0 up
    echo "nameserver 127.0.0.1" >"$RIG/resolv.conf"
    if [ -e /etc/resolv.conf ]; then mount --bind "$RIG/resolv.conf" /etc/resolv.conf; fi
    unset {http,https,all,no}_proxy {HTTP,HTTPS,ALL,NO}_PROXY DOCKER_CONTEXT RAY_ADDRESS
    unset KUBERNETES_SERVICE_HOST KUBERNETES_SERVICE_PORT "${!SLURM_@}" "${!SBATCH_@}"
    # An engine that is not started here must not be found on the machine instead.
    export DOCKER_HOST=unix://$RIG/docker.sock KUBECONFIG=$RIG/kubeconfig SLURM_CONF=$RIG/slurm.conf
    export HOME=$RIG/home TMPDIR=$RIG/tmp
    export RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
    echo "max_workers: 0" >"$HOME/ray_bootstrap_config.yaml" # Keeps Ray from looking for a cloud.
    unset XDG_CACHE_HOME XDG_CONFIG_HOME
}

start_docker() {
    cat >"$RIG/containerd.toml" <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "openenv-rig/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "$RIG_CACHE/docker/usr/lib/cni", conf_dir = "$RIG/cni" }
TOML
    cat >"$RIG/cni/10-pods.conflist" <<JSON
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "pods0", "isGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.78.0.0/24", "routes": [{"dst": "$node/32"}]}
}]}
JSON
    echo "{\"deprecated-key-path\": \"$RIG/key.json\"}" >"$RIG/daemon.json"
    start containerd --config "$RIG/containerd.toml"
    await containerd ctr --connect-timeout 1s version
    start dockerd --config-file "$RIG/daemon.json" -H "$DOCKER_HOST" --oom-score-adjust 0 \
        --containerd /run/containerd/containerd.sock --cgroup-parent "/${RIG##*/}"
    await Docker docker info
    iptables -P FORWARD ACCEPT # Docker's default would cut the pods off from each other.
}

# Stand-ins for the slim Python image and Kubernetes's pause image, which cannot be pulled here.
make_images() {
    tar -C "$RIG_CACHE/debian" -c . -C "$RIG_CACHE" wheels | docker import - openenv-rig/debian:1 >/dev/null
    docker build -q -t openenv-rig/python:3.11 - >/dev/null <<DOCKERFILE
FROM openenv-rig/debian:1
RUN python3 -m venv /opt/python && mkdir /etc/uv && printf 'no-index = true\nfind-links = ["/wheels"]' >/etc/uv/uv.toml
ENV PATH=/opt/python/bin:/usr/sbin:/usr/bin:/sbin:/bin PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels
DOCKERFILE
    docker build -q -t openenv-rig/pause:1 - >/dev/null <<DOCKERFILE
FROM openenv-rig/debian:1
ENTRYPOINT ["sleep", "infinity"]
DOCKERFILE
    cat >"$RIG/load-image" <<'SCRIPT'
#!/bin/sh
docker save "$@" | ctr -n k8s.io images import - >/dev/null
SCRIPT
    chmod +x "$RIG/load-image"
    "$RIG/load-image" openenv-rig/pause:1
    export OPENENV_TEST_BASE_IMAGE=openenv-rig/python:3.11 OPENENV_TEST_LOAD_IMAGE=$RIG/load-image
    printf 'no-index = true\nfind-links = ["%s"]\n' "$RIG_CACHE/wheels" >"$RIG/uv.toml"
    export UV_CONFIG_FILE=$RIG/uv.toml UV_PYTHON_DOWNLOADS=never
}

ask_kubernetes() {
    curl -fsS -m 5 --cacert "$RIG/api.crt" -H "Authorization: Bearer $token" "$api$1"
}

node_takes_pods() {
    local nodes
    nodes=$(ask_kubernetes /api/v1/nodes) && [[ $nodes = *KubeletReady* && $nodes != *NoSchedule* ]]
}

start_control_plane() {
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >"$RIG/tokens.csv"
    openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=rig -addext "subjectAltName=IP:$node" \
        -keyout "$RIG/api.key" -out "$RIG/api.crt" 2>/dev/null
    cat >"$KUBECONFIG" <<YAML
apiVersion: v1
kind: Config
current-context: rig
clusters: [{name: rig, cluster: {server: "$api", certificate-authority: "$RIG/api.crt"}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: rig, context: {cluster: rig, user: admin}}]
YAML
    start etcd --data-dir /run/etcd --unsafe-no-fsync
    start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$node" \
        --tls-cert-file "$RIG/api.crt" --tls-private-key-file "$RIG/api.key" \
        --token-auth-file "$RIG/tokens.csv" --authorization-mode RBAC \
        --service-account-issuer "$api" --service-account-key-file "$RIG/api.crt" \
        --service-account-signing-key-file "$RIG/api.key" --service-cluster-ip-range 10.79.0.0/24 \
        --kubelet-preferred-address-types InternalIP
}

start_node() {
    await "the Kubernetes API" ask_kubernetes /readyz
    # No leader election: on a busy machine a missed lease would end these programs.
    start kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
        --root-ca-file "$RIG/api.crt" --service-account-private-key-file "$RIG/api.key" \
        --flex-volume-plugin-dir /var/lib/volume-plugins --node-monitor-grace-period 10m
    start kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
    cat >"$RIG/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
volumePluginDir: /var/lib/volume-plugins
failSwapOn: false
oomScoreAdj: 0
cgroupsPerQOS: false
enforceNodeAllocatable: []
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 10Mi, nodefs.available: 10Mi, imagefs.available: 10Mi}
YAML
    start kubelet --config "$RIG/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip "$node" \
        --hostname-override rig
}

start_registry() {
    export OPENENV_TEST_REGISTRY=127.0.0.1:5000 # Docker speaks plain HTTP to loopback.
    cat >"$RIG/registry.yaml" <<YAML
version: 0.1
storage: {filesystem: {rootdirectory: $RIG/registry}}
http: {addr: "$OPENENV_TEST_REGISTRY"}
YAML
    start "$RIG_CACHE/registry/usr/bin/docker-registry" serve "$RIG/registry.yaml"
    await "the registry" curl -fsS -m 5 "http://$OPENENV_TEST_REGISTRY/v2/"
}

# Each node has its own name and network, and no name server knows it.
start_slurm_node() {
    ip netns add "$1"
    ip link add "to-$1" type veth peer eth0 netns "$1"
    ip link set "to-$1" master node0 up
    ip -n "$1" address add "$2/24" dev eth0
    ip -n "$1" link set eth0 up
    ip -n "$1" link set lo up
    nsenter --net="/run/netns/$1" unshare --uts sh -c 'hostname "$0" && exec "$@"' "$1" \
        slurmd -D -N "$1" -d "$(command -v slurmstepd)" >"$RIG/logs/$1.log" 2>&1 </dev/null &
}

slurm_is_idle() { [ "$(sinfo -h -p main -t idle -o %D)" = 2 ]; }

start_slurm() {
    local usr=$RIG_CACHE/slurm/usr state=/run/slurm libraries
    libraries=$(echo "$usr"/lib/*-linux-gnu)
    export PATH=$RIG/bin:$usr/bin:$usr/sbin:$PATH:$RIG_CACHE/apptainer/bin
    export LD_LIBRARY_PATH=$libraries:$libraries/slurm-wlm${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export OPENENV_TEST_APPTAINER_BASE=$RIG_CACHE/debian OPENENV_TEST_WHEELS=$RIG_CACHE/wheels
    export APPTAINER_USERNS=1 # Run as for an ordinary user, not with all of root's capabilities.
    mkdir -p "$state/controller" "$RIG/bin"
    # Under Debian's names for them, the daemons do not know that they are daemons.
    for name in slurm{ctld,d,stepd}; do ln -s "$usr/sbin/$name-wlm" "$RIG/bin/$name"; done
    cat >"$SLURM_CONF" <<CONF
ClusterName=rig
SlurmctldHost=$(hostname -s)($node)
SlurmUser=root
PluginDir=$libraries/slurm-wlm
# A requeued job waits for its credential to expire, which by default takes two minutes.
AuthInfo=socket=$state/munge.socket,cred_expire=10
StateSaveLocation=$state/controller
SlurmctldPidFile=$state/controller.pid
SlurmdSpoolDir=$RIG/slurmd-%n
SlurmdPidFile=$state/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
MessageTimeout=60
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
NodeName=cpu1 NodeAddr=10.77.0.11 CPUs=2 RealMemory=2000 Gres=gpu:1
NodeName=cpu2 NodeAddr=10.77.0.12 CPUs=2 RealMemory=2000 Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES MaxTime=120 LLN=YES
PartitionName=urgent Nodes=ALL PriorityTier=2
CONF
    mknod "$state/gpu0" c 1 3 # A stand-in: Slurm only counts the devices.
    echo "Name=gpu File=$state/gpu0" >"$RIG/gres.conf"
    mungekey -c -k "$state/munge.key"
    start munged -F -f --key-file "$state/munge.key" --socket "$state/munge.socket" \
        --pid-file "$state/munge.pid" --seed-file "$state/munge.seed"
    await munge munge -n -S "$state/munge.socket"
    start slurmctld -D
    start_slurm_node cpu1 10.77.0.11
    start_slurm_node cpu2 10.77.0.12
    await Slurm slurm_is_idle
}

isolate
if wanted kubernetes; then start_control_plane; fi
if wanted docker || wanted kubernetes; then
    start_docker
    make_images
fi
if wanted kubernetes; then start_node; fi
if wanted registry; then start_registry; fi
if wanted slurm; then start_slurm; fi
if wanted kubernetes; then
    await "the Kubernetes node" node_takes_pods
    await "the Kubernetes controllers" ask_kubernetes /api/v1/namespaces/default/serviceaccounts/default
fi
echo "rig: ready after $SECONDS s"
"$@"

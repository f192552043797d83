#!/bin/bash
# component.sh NAME becomes one component of the node, once what it needs is up.
# init.sh runs it inside the sandbox, in $STATE, and again whenever it exits.
set -euo pipefail
[[ $HOSTNAME == node1 && $PWD == "${STATE:-}" ]] || { echo "only init.sh may start this script" >&2; exit 1; }
echo $$ >"/run/$1.pid"

await_api() {
  # Trying the port first is far cheaper than starting kubectl again and again.
  until (: </dev/tcp/127.0.0.1/6443) && kubectl --kubeconfig=kubeconfig get --raw /readyz; do
    sleep 0.5
  done >/dev/null 2>&1
}

import_images() {
  local archive
  for archive in images/*.tar; do
    [[ -e $archive ]] || continue
    ctr --namespace k8s.io images import "$archive"
    rm "$archive"
  done
}

# Several clusters share a few cores, so spend memory to save CPU.
export GOGC=300
api_flags=() controller_flags=()
if [[ $PODS == simulated ]]; then # such a node sends no heartbeats
  api_flags=(--disable-admission-plugins=TaintNodesByCondition --enable-priority-and-fairness=false)
  controller_flags=("--controllers=deployment,replicaset,serviceaccount,garbagecollector")
fi

case $1 in
containerd) exec containerd --config containerd.toml ;;
etcd) exec etcd --data-dir /run/etcd ;;
apiserver)
  exec kube-apiserver "${api_flags[@]}" --etcd-servers=http://127.0.0.1:2379 --advertise-address="$NODE_IP" \
    --tls-cert-file=tls.crt --tls-private-key-file=tls.key --client-ca-file=admin.crt \
    --kubelet-client-certificate=admin.crt --kubelet-client-key=admin.key \
    --kubelet-preferred-address-types=InternalIP --authorization-mode=Node,RBAC --allow-privileged \
    --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true \
    --service-account-key-file=sa.key --service-account-signing-key-file=sa.key \
    --service-account-issuer=https://kubernetes.default.svc --service-cluster-ip-range=10.43.0.0/16
  ;;
controller-manager)
  await_api
  exec kube-controller-manager "${controller_flags[@]}" --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 \
    --service-account-private-key-file=sa.key --root-ca-file=tls.crt
  ;;
scheduler)
  await_api
  exec kube-scheduler --kubeconfig=kubeconfig --leader-elect=false --secure-port=0
  ;;
kubelet)
  import_images
  await_api
  exec kubelet --config=kubelet.yaml --config-dir=kubelet.conf.d --kubeconfig=kubeconfig --node-ip="$NODE_IP"
  ;;
proxy)
  multi=$(realpath "$TOOLS/xtables-legacy-multi")
  lib=$(echo "${multi%/sbin/*}"/lib/*-linux-gnu)
  mkdir -p /run/iptables
  for name in ip{,6}tables{,-save,-restore}; do ln -sf "$multi" "/run/iptables/$name"; done
  await_api
  # The zeros stop it from setting machine-wide values.
  PATH=/run/iptables:$PATH LD_LIBRARY_PATH=$lib XTABLES_LIBDIR=$lib/xtables \
    exec kube-proxy --kubeconfig=kubeconfig --cluster-cidr=10.42.0.0/24 --oom-score-adj=0 \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
  ;;
*) echo "no component is called $1" >&2; exit 2 ;;
esac

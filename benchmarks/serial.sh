# The job as a careful person scripts it: serial.sh HOST INPUTS WEIGHTS_URL IMAGE
set -euo pipefail
host=$1 inputs=$2 weights=$3 image=$4
work=/var/tmp/serial
remote() {
    ssh -F none -i "$inputs/key" -o BatchMode=yes -o "UserKnownHostsFile=$inputs/known_hosts" \
        -o ControlMaster=auto -o "ControlPath=$inputs/c" -o ControlPersist=2 "root@$host" "$@"
}
trap 'remote "docker rm -f system; docker rmi $image; rm -rf $work" >&2' EXIT

remote "mkdir -p $work/weights && cat > $work/server.py" < "$(dirname "$0")/system/server.py"
for name in $(cut -d' ' -f3 "$inputs/sums"); do
    remote "curl -fsSL -o $work/weights/$name $weights/$name"
done
remote "cd $work/weights && sha256sum --strict --quiet -c" < "$inputs/sums"
remote "docker pull -q $image" >&2
remote "docker run -d --name system --network none --read-only --cap-drop ALL --user 1000 \
    --log-driver none -v $work:/work:ro $image python3 /work/server.py 0" >&2

client='
import socket, sys, time, urllib.request
while socket.socket().connect_ex(("127.0.0.1", 8000)):
    time.sleep(0.02)
for line in sys.stdin.buffer:
    started = time.monotonic()
    reply = urllib.request.urlopen("http://127.0.0.1:8000/v1/systemone", line).read()
    print(time.monotonic() - started, reply.decode())
'
remote "docker run --rm -i --network container:system --log-driver none $image python3 -c '$client'" \
    < "$inputs/requests"

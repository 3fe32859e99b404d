import pytest
from tests.probing.test_round_trips import relay, serve_dra, add_plain_nodes, trips
@pytest.mark.parametrize("a,stock,plain",[("top",0,0),("pods -n team-1",0,0),("top",1,0),("top",0,20)])
def test_x(cluster, relay, run, monkeypatch,a,stock,plain):
    if stock: monkeypatch.delenv("GPU_TOP_IMAGE")
    elif plain: add_plain_nodes(cluster,20)
    else: serve_dra(cluster)
    old,t0,log=cluster.rule,cluster.clock.monotonic(),{}
    def rule(r):
        log.setdefault(round((cluster.clock.monotonic()-t0)/2,1),[]).append(r.method[0]+r.path.rsplit('/')[-1][:9]+('?w' if 'watch' in r.query else ''))
        return old(r) if old else None
    cluster.rule=rule
    n=trips(run(*a.split()))
    open('/tmp/net/trace','a').write(f"== {a} {stock} {plain}: {n}\n"+"".join(f"{k} {' '.join(v)}\n" for k,v in log.items()))

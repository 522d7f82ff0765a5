using System.Runtime.InteropServices;

namespace CNTK.Bridge;

/// <summary>
/// Frees the data behind wrappers that a program drops without disposing. The collector sees only a few bytes for
/// each and would let gigabytes pile up, so this counts the real sizes and asks for collections itself.
/// The caller holds the GIL, which is the only lock.
/// </summary>
internal sealed class ByteBudget
{
    // Small enough that new data lands in memory that is still in the processor's cache, which saves more than
    // the extra collections of the young generations cost.
    private const long Allowance = 8 << 20;
    private const long FullSweepAllowance = 64 << 20;

    // What the objects around the data take, so that tiny values are counted too.
    private const long Overhead = 1024;

    // After this many sweeps an owner is in the oldest generation, where only a full one can find it dead.
    private const int OldAge = 2;

    private readonly List<Lease> young = [];
    private readonly HashSet<Lease> old = [];
    private readonly Queue<(StoredReference Reference, long Bytes)> dead = new();
    private long liveBytes;
    private long deadBytes;
    private long sweepAt = Allowance;
    private long fullSweepAt = FullSweepAllowance;
    private long pruneAt = Allowance / Overhead;

    /// <summary>Takes over the reference, and releases it some time after its owner becomes unreachable.</summary>
    public Lease Lend(object owner, StoredReference reference, long bytes)
    {
        if (liveBytes > sweepAt)
        {
            Sweep(full: false);
            if (liveBytes > fullSweepAt)
            {
                Sweep(full: true);
                fullSweepAt = (2 * liveBytes) + FullSweepAllowance;
            }

            sweepAt = liveBytes + Allowance;
        }
        else if (young.Count > pruneAt)
        {
            // A program that disposes of everything never causes a sweep.
            young.RemoveAll(lease => lease.IsReturned);
            pruneAt = young.Count + (Allowance / Overhead);
        }

        // A program's own finalizer may still use the owner, or dispose of it.
        var lease = new Lease(GCHandle.Alloc(owner, GCHandleType.WeakTrackResurrection), reference, bytes + Overhead);
        young.Add(lease);
        liveBytes += lease.Bytes;

        // Freeing only as much as was just taken lets the allocator reuse the memory. Given megabytes at once,
        // it may return them to the system and then fault every page in again.
        FreeDownTo(Math.Min(deadBytes - lease.Bytes, Allowance));
        return lease;
    }

    /// <summary>Stops counting a lease. The caller then releases its reference.</summary>
    public void Return(Lease lease)
    {
        lease.IsReturned = true;
        liveBytes -= lease.Bytes;
        lease.Owner.Free();
        if (lease.Age >= OldAge)
        {
            old.Remove(lease);
        }
    }

    private void Sweep(bool full)
    {
        GC.Collect(full ? 2 : 1);
        if (full)
        {
            young.AddRange(old);
        }

        young.RemoveAll(LeavesYoungList);
    }

    /// <summary>Ages a lease, and says whether it leaves the young list: it is returned, dead or now old.</summary>
    private bool LeavesYoungList(Lease lease)
    {
        if (lease.IsReturned)
        {
            return true;
        }

        if (lease.Owner.Target is null)
        {
            Return(lease);
            dead.Enqueue((lease.Reference, lease.Bytes));
            deadBytes += lease.Bytes;
            return true;
        }

        if (++lease.Age == OldAge)
        {
            old.Add(lease);
        }

        return lease.Age >= OldAge;
    }

    /// <summary>Releases dead objects, oldest first, until at most this many bytes of them remain.</summary>
    private void FreeDownTo(long bytes)
    {
        while (deadBytes > Math.Max(bytes, 0))
        {
            // The counts are updated first, because freeing runs Python code, which may hand the GIL on.
            (StoredReference reference, long size) = dead.Dequeue();
            deadBytes -= size;
            reference.Release();
        }
    }

    internal sealed class Lease(GCHandle owner, StoredReference reference, long bytes)
    {
        public GCHandle Owner { get; } = owner;

        public StoredReference Reference { get; } = reference;

        public long Bytes { get; } = bytes;

        public int Age { get; set; }

        public bool IsReturned { get; set; }
    }
}

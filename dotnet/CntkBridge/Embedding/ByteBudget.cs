using System.Runtime.InteropServices;

namespace CNTK.Bridge;

/// <summary>
/// Frees the data behind wrappers that a program drops without disposing. The collector sees only a few bytes for
/// each and would let gigabytes pile up, so this counts the real sizes and asks for collections itself.
/// The caller holds the GIL, which is the only lock.
/// </summary>
/// <param name="free">Frees a resource.</param>
internal sealed class ByteBudget(Action<IntPtr> free)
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
    private readonly Queue<(IntPtr Resource, long Bytes)> dead = new();
    private long liveBytes;
    private long deadBytes;
    private long sweepAt = Allowance;
    private long fullSweepAt = FullSweepAllowance;
    private long pruneAt = Allowance / Overhead;

    /// <summary>Arranges for the resource to be freed some time after its owner becomes unreachable.</summary>
    public Lease Lend(object owner, IntPtr resource, long bytes)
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
        var lease = new Lease(GCHandle.Alloc(owner, GCHandleType.WeakTrackResurrection), resource, bytes + Overhead);
        young.Add(lease);
        liveBytes += lease.Bytes;

        // Freeing only as much as was just taken lets the allocator reuse the memory. Given megabytes at once,
        // it may return them to the system and then fault every page in again.
        FreeDownTo(Math.Min(deadBytes - lease.Bytes, Allowance));
        return lease;
    }

    /// <summary>Stops counting a resource, which the caller then frees.</summary>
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

        young.RemoveAll(LeavesTheYoung);
    }

    private bool LeavesTheYoung(Lease lease)
    {
        if (lease.IsReturned)
        {
            return true;
        }

        if (lease.Owner.Target is null)
        {
            Return(lease);
            dead.Enqueue((lease.Resource, lease.Bytes));
            deadBytes += lease.Bytes;
            return true;
        }

        if (++lease.Age == OldAge)
        {
            old.Add(lease);
        }

        return lease.Age >= OldAge;
    }

    private void FreeDownTo(long bytes)
    {
        while (deadBytes > Math.Max(bytes, 0))
        {
            // The books are settled first, because freeing runs Python code, which may hand the GIL on.
            (IntPtr resource, long size) = dead.Dequeue();
            deadBytes -= size;
            free(resource);
        }
    }

    internal sealed class Lease(GCHandle owner, IntPtr resource, long bytes)
    {
        public GCHandle Owner { get; } = owner;

        public IntPtr Resource { get; } = resource;

        public long Bytes { get; } = bytes;

        public int Age { get; set; }

        public bool IsReturned { get; set; }
    }
}

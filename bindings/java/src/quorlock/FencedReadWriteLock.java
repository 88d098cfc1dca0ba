package quorlock;

import java.util.concurrent.locks.ReadWriteLock;

/**
 * The two sides of one lock. A writer may take the read lock too, and then keeps that when it
 * unlocks the write lock. A reader may not take the write lock.
 */
public record FencedReadWriteLock(FencedLock readLock, FencedLock writeLock)
    implements ReadWriteLock {}
